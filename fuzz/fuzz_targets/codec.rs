#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sparseveil_fuzz::readers::fuzz_codec(bytes);
});
