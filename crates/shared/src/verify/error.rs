/// The reason why a code cannot be a result of the solver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerificationError {
    /// The support size exceeds the sparsity, the atom count or the signal length.
    #[error("the code has more atoms than the configuration allows")]
    TooManyAtoms,
    /// The support has a duplicate index.
    #[error("the code contains the same atom twice")]
    RepeatedAtom,
    /// The coefficients violate the normal equations.
    #[error("the coefficients are not the least-squares fit to the signal")]
    WrongCoefficients,
    /// At some step, another atom had a higher score beyond the tie tolerance.
    #[error("an atom was selected over one with a higher score")]
    SuboptimalAtom,
    /// No bound is reached, and another atom would reduce the residual.
    #[error("pursuit stopped before reaching a bound")]
    StoppedEarly,
    /// A proper prefix of the support already satisfies the stopping criterion.
    #[error("pursuit continued after reaching the rms bound")]
    StoppedLate,
    /// A Lasso code violates the KKT conditions.
    #[error("the code is not the lasso minimum")]
    NotOptimal,
}
