//! Unoptimized reference implementations, which use nalgebra and share no code with the solvers.

use nalgebra::{DMatrix, DVector};
use shared::learn::Method;
use shared::pursuit::{PursuitAlgorithm, PursuitConfig};

/// Returns the least-squares coefficients on `support`, and the residual.
pub fn solve_least_squares(
    atoms: &DMatrix<f64>,
    support: &[usize],
    signal: &DVector<f64>,
) -> (DVector<f64>, DVector<f64>) {
    let selected = atoms.select_rows(support).transpose();
    let (q, r) = selected.clone().qr().unpack();
    let coefficients = r.solve_upper_triangular(&(q.transpose() * signal)).unwrap();
    let residual = signal - selected * &coefficients;
    (coefficients, residual)
}

/// Returns the support in selection order, and its coefficients.
pub fn encode_signal(
    atoms: &DMatrix<f64>,
    signal: &DVector<f64>,
    config: PursuitConfig,
) -> (Vec<usize>, DVector<f64>) {
    let max_residual_norm = config.rms().unwrap_or(0.0) * (signal.len() as f64).sqrt();
    let max_support_size = config.compute_max_support_size(atoms.nrows(), atoms.ncols());
    let mut support = Vec::new();
    let mut coefficients = DVector::zeros(0);
    let mut residual = signal.clone();
    while support.len() < max_support_size && residual.norm() > max_residual_norm {
        let correlations = atoms * &residual;
        let score = |atom: usize| {
            if config.algorithm() == PursuitAlgorithm::Omp {
                return correlations[atom].abs();
            }
            -solve_least_squares(atoms, &[&support, &[atom][..]].concat(), signal).1.norm()
        };
        let candidates = (0..atoms.nrows()).filter(|atom| !support.contains(atom));
        let best = candidates.map(|atom| (atom, score(atom))).max_by(|a, b| a.1.total_cmp(&b.1));
        support.push(best.unwrap().0);
        (coefficients, residual) = solve_least_squares(atoms, &support, signal);
    }
    (support, coefficients)
}

pub fn compute_codes(
    atoms: &DMatrix<f64>,
    signals: &DMatrix<f64>,
    config: PursuitConfig,
) -> DMatrix<f64> {
    let mut codes = DMatrix::zeros(signals.nrows(), atoms.nrows());
    for (row, signal) in signals.row_iter().enumerate() {
        let (support, coefficients) = encode_signal(atoms, &signal.transpose(), config);
        for (&atom, &coefficient) in support.iter().zip(&coefficients) {
            codes[(row, atom)] = coefficient;
        }
    }
    codes
}

/// Updates `atoms` for `codes`, and returns the resulting RMS error.
pub fn update_atoms(
    method: Method,
    atoms: &mut DMatrix<f64>,
    signals: &DMatrix<f64>,
    codes: DMatrix<f64>,
) -> f64 {
    match method {
        Method::Mod => run_mod_update(atoms, signals, codes),
        _ => run_ksvd_update(atoms, signals, codes, method == Method::Ksvd),
    }
}

fn run_ksvd_update(
    atoms: &mut DMatrix<f64>,
    signals: &DMatrix<f64>,
    mut codes: DMatrix<f64>,
    is_exact: bool,
) -> f64 {
    for atom in 0..atoms.nrows() {
        let rows: Vec<_> = (0..codes.nrows()).filter(|&row| codes[(row, atom)] != 0.0).collect();
        let weights = codes.column(atom).select_rows(&rows);
        codes.column_mut(atom).fill(0.0);
        let error = signals.select_rows(&rows) - codes.select_rows(&rows) * &*atoms;
        let mut direction = if is_exact {
            let eigen = (error.transpose() * &error).symmetric_eigen();
            eigen.eigenvectors.column(eigen.eigenvalues.imax()).into_owned()
        } else {
            (error.transpose() * weights).normalize()
        };
        direction *= direction.dot(&atoms.row(atom).transpose()).signum();
        atoms.set_row(atom, &direction.transpose());
        for (&row, &coefficient) in rows.iter().zip(&(error * direction)) {
            codes[(row, atom)] = coefficient;
        }
    }
    compute_rms(signals - codes * &*atoms)
}

fn run_mod_update(atoms: &mut DMatrix<f64>, signals: &DMatrix<f64>, codes: DMatrix<f64>) -> f64 {
    *atoms = (codes.transpose() * &codes).try_inverse().unwrap() * codes.transpose() * signals;
    let error = compute_rms(signals - codes * &*atoms);
    for mut atom in atoms.row_iter_mut() {
        atom.normalize_mut();
    }
    error
}

fn compute_rms(residuals: DMatrix<f64>) -> f64 {
    residuals.norm() / (residuals.len() as f64).sqrt()
}
