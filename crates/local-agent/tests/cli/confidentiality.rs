//! Plaintext, names and secrets must not appear in network traffic, logs or error messages.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use bytes::Bytes;
use local_agent::signals::SignalTransform;
use local_agent::{Input, Key, Model};
use prost::encoding::encode_varint;

use crate::harness::{ServerProcess, TestEnvironment, generate_random_matrix, generate_test_image};
use crate::intercepting_proxy::InterceptingProxy;

const WIDTH: u32 = 301;
const HEIGHT: u32 = 139;

/// The messages that a proxy recorded, and all of their 8-byte windows.
struct CapturedTraffic {
    byte_windows: HashSet<[u8; 8]>,
    messages: Vec<Bytes>,
}

impl CapturedTraffic {
    fn from_proxy(proxy: &InterceptingProxy) -> Self {
        let messages = proxy.get_recorded_messages();
        let byte_windows =
            messages.iter().flat_map(|message| message.array_windows().copied()).collect();
        Self { byte_windows, messages }
    }

    /// Returns whether an 8-byte window of `secret` occurs in the traffic. Windows with at most
    /// four distinct bytes are ignored, because they also match by chance.
    fn contains_bytes(&self, secret: &[u8]) -> bool {
        let is_distinctive = |window: &&[u8; 8]| window.iter().collect::<HashSet<_>>().len() > 4;
        secret
            .array_windows()
            .filter(|window| self.byte_windows.contains(*window))
            .any(|window| is_distinctive(&window))
    }

    fn contains_floats(&self, values: &[f64]) -> bool {
        [1.0, -1.0].into_iter().any(|sign| {
            let f32_bytes = values.iter().flat_map(|x| ((sign * x) as f32).to_le_bytes());
            let f64_bytes = values.iter().flat_map(|x| (sign * x).to_le_bytes());
            self.contains_bytes(&f32_bytes.chain(f64_bytes).collect::<Vec<_>>())
        })
    }

    /// Returns whether one message contains both `first` and `second`. Only messages under 256
    /// bytes are searched, because short patterns occur by chance in bulk data.
    fn contains_both_patterns(&self, [first, second]: [Vec<u8>; 2]) -> bool {
        let contains = |message: &[u8], pattern: &[u8]| {
            message.windows(pattern.len()).any(|window| window == pattern)
        };
        (self.messages.iter().filter(|message| message.len() < 256))
            .any(|message| contains(message, &first) && contains(message, &second))
    }
}

#[test]
fn traffic_contains_no_names_labels_sizes_means_or_plaintext() {
    let env = TestEnvironment::with_key();
    let color = generate_test_image(WIDTH, HEIGHT);
    let rows = generate_random_matrix::<f32>(400, 16, 0);
    let gray = image::imageops::grayscale(&color);
    gray.save(env.resolve_path("holiday-snapshot.png")).unwrap();
    env.write_rows("patient-readings.npy", &rows);
    for (label, left) in [("suspected-tumor", 0), ("healthy-tissue", 150)] {
        fs::create_dir_all(env.resolve_path(&format!("cases/{label}"))).unwrap();
        for case in 0..4 {
            let crop = image::imageops::crop_imm(&gray, left + 9 * case, 0, 64, 64).to_image();
            crop.save(env.resolve_path(&format!("cases/{label}/biopsy-number-{case}.png")))
                .unwrap();
        }
    }
    let proxy = InterceptingProxy::start(&env);
    for args in [
        "learn holiday-snapshot.png -o image-model --atoms 16 --iterations 2",
        "encode holiday-snapshot.png -m image-model -o image-codes",
        "learn patient-readings.npy -o readings-model --atoms 16 --iterations 2",
        "encode patient-readings.npy -m readings-model -o readings-codes",
        "classify train cases -o classifier",
        "classify predict cases -m classifier",
    ] {
        env.run_expect_success(&proxy.append_server_flag(args));
    }
    let traffic = CapturedTraffic::from_proxy(&proxy);
    assert!(
        traffic.contains_bytes(b"/sparseveil.v1.Coding/Encode"),
        "positive control: the method path must be found"
    );
    let public = local_agent::PublicModel::open(env.resolve_path("readings-model")).unwrap();
    assert!(
        traffic.contains_floats(public.atoms().view().values()),
        "positive control: the encrypted atoms must be found"
    );

    let directory = env.resolve_path("").into_os_string().into_string().unwrap();
    for name in [
        "holiday-snapshot",
        "patient-readings",
        "image-model",
        "suspected-tumor",
        "healthy-tissue",
        "biopsy-number",
        &directory,
    ] {
        assert!(!traffic.contains_bytes(name.as_bytes()), "{name}");
    }
    let to_varint = |size: u32| {
        let mut bytes = Vec::new();
        encode_varint(size.into(), &mut bytes);
        bytes
    };
    let encodings: [fn(u32) -> Vec<u8>; 3] =
        [to_varint, |size| size.to_le_bytes()[..2].into(), |size| size.to_be_bytes()[2..].into()];
    assert!(
        !encodings
            .into_iter()
            .any(|encoding| traffic.contains_both_patterns([WIDTH, HEIGHT].map(encoding)))
    );

    let input = Input::open(&env.resolve_path("holiday-snapshot.png")).unwrap();
    let [patches, oriented_patches] = [
        SignalTransform::Patches { patch_size: 8 },
        SignalTransform::OrientedPatches { patch_size: 8 },
    ]
    .map(|transform| {
        let reader = input.create_reader(transform).unwrap();
        let mut patches = vec![0.0; reader.layout().count_signals() * 64];
        reader.read_rows(0, &mut patches).map(|()| patches).unwrap()
    });
    let corners = (0..HEIGHT).step_by(8).flat_map(|y| (0..WIDTH).step_by(8).map(move |x| (x, y)));
    let means: Vec<f64> = corners
        .zip(patches.chunks(64))
        .map(|(corner, patch)| f64::from(gray[corner].0[0]) - patch[0])
        .collect();
    assert!(!traffic.contains_bytes(&gray), "pixels");
    assert!(!traffic.contains_floats(&means), "means");
    assert!(
        !traffic.contains_floats(&patches) && !traffic.contains_floats(&oriented_patches),
        "patches"
    );
    assert!(!traffic.contains_floats(rows.view().cast().values()), "rows");
    for model in ["image-model", "readings-model"] {
        env.run_expect_success(&format!("export {model} -o atoms.npy"));
        assert!(!traffic.contains_floats(env.read_rows("atoms.npy").values()), "atoms");
    }
}

#[test]
fn server_crate_does_not_depend_on_agent_crate() {
    let tree = Command::new(env!("CARGO"))
        .args([
            "tree",
            "--frozen",
            "--package",
            "edge-server",
            "--all-features",
            "--prefix",
            "none",
        ])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let packages = String::from_utf8(tree.stdout).unwrap();
    let has_package = |name| packages.lines().any(|line| line.split(' ').next() == Some(name));
    assert!(has_package("sparseveil-shared"), "{}", String::from_utf8_lossy(&tree.stderr));
    assert!(!has_package("local-agent"));
}

#[test]
fn logs_errors_and_debug_output_contain_no_secrets() {
    const PASSPHRASE: &str = "correct horse battery";
    let env = TestEnvironment::new();
    let bytes = std::array::from_fn(|index| 101 + 3 * index as u8);
    let key = Key::from_bytes(bytes);
    local_agent::save_key(&key, env.resolve_path("key"), Some(PASSPHRASE)).unwrap();
    env.write_rows("rows.npy", &generate_random_matrix::<f32>(100, 8, 0));
    assert!(
        env.build_server_command("--data-dir data token add t -o token")
            .output()
            .unwrap()
            .status
            .success()
    );
    let token = env.read_text("token");
    env.write_file("wrong-token", format!("{}x", token.trim()));
    env.write_file("two-lines", token.repeat(2));
    let mut command = env.build_server_command("--listen 127.0.0.1:0 --data-dir data");
    command.env("SPARSEVEIL_EDGE_LOG", "trace");
    let server = ServerProcess::spawn(&env, command);

    let mut agent_output = String::new();
    for (args, passphrase_suffix, succeeds) in [
        ("learn rows.npy -o model --atoms 8 --iterations 1 --token-file token", "", true),
        ("encode rows.npy -m model -o codes --token-file token", "", true),
        ("decode codes -m model -o out.npy", "!", false),
        ("jobs list --token-file wrong-token", "", false),
        ("jobs list --token-file two-lines", "", false),
        ("jobs list --config token", "", false),
        ("info key", "", true),
        ("info token", "", false),
        ("--help", "", true),
    ] {
        let mut agent =
            env.build_agent_command(&format!("{args} --key key --server {}", server.url));
        agent.env("SPARSEVEIL_PASSPHRASE", format!("{PASSPHRASE}{passphrase_suffix}"));
        let output = agent.env("SPARSEVEIL_LOG", "trace").output().unwrap();
        agent_output += &String::from_utf8_lossy(&[output.stdout, output.stderr].concat());
        assert_eq!(output.status.success(), succeeds, "{args}");
    }
    let model = Model::open(env.resolve_path("model"), &key).unwrap();
    agent_output += &format!("{key:?} {key:x?} {model:?} {model:x?}");
    let log = env.read_text("server.log");
    assert!(agent_output.contains("TRACE") && log.contains("TRACE"));

    let key_prefix = &bytes[..6];
    let key_encodings =
        [hex::encode(key_prefix), format!("{key_prefix:?}"), format!("{key_prefix:x?}")];
    let key_encodings = key_encodings.iter().map(|encoding| encoding.trim_matches(['[', ']']));
    for secret in
        key_encodings.chain([PASSPHRASE, token.trim(), str::from_utf8(key_prefix).unwrap()])
    {
        assert!(!agent_output.contains(secret) && !log.contains(secret), "{secret}");
    }
}
