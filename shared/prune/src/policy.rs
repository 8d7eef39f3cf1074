//! Why an owner's objects are up for deletion, and how many may be deleted at once.

/// Why the candidates are up for deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Their owner still exists, but no longer declares them.
    Prune(Batch),
    /// Their owner is being deleted. Data is retained rather than held, so that the owner's
    /// deletion can finish.
    OwnerDeleted,
}

/// The rule for large batches: how many deletions at once need approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batch {
    /// No number is too large.
    Unlimited,
    /// For a RootSync that now declares this many objects. A batch is large if it has ten or more
    /// objects and over a quarter of the total, or if it is everything.
    RootSync(usize),
    /// For an Application that now declares this many objects. A batch is large if it has at least
    /// ten more objects than the Application gains, and over a quarter of the total.
    Application(usize),
    /// For an ApplicationSet that had this many Applications. A batch is large if it has over half
    /// of them.
    ApplicationSet(usize),
}
