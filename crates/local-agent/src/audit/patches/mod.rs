//! Audits images and waveforms, whose confidentiality depends on the patch shuffle.

mod attack_plan;
mod figures;
mod grid;
mod overlap;
mod public_patches;
mod puzzle;
mod reassembly;
mod regions;
#[cfg(test)]
mod tests;

pub use attack_plan::AttackPlan;
