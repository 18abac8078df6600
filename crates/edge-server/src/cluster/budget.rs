use tokio::sync::watch;

/// A fixed amount of memory or disk space from which tasks reserve. Unlike a semaphore, the budget
/// has no FIFO queue, so a large pending reservation does not block smaller reservations.
pub struct ResourceBudget {
    total: u64,
    free: watch::Sender<u64>,
}

/// An amount of a [`ResourceBudget`], which is released on drop.
pub struct BudgetReservation {
    amount: u64,
    free: watch::Sender<u64>,
}

impl ResourceBudget {
    pub fn new(total: u64) -> Self {
        Self { total, free: watch::Sender::new(total) }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn get_reserved_amount(&self) -> u64 {
        self.total - *self.free.borrow()
    }

    pub fn try_reserve_amount(&self, amount: u64) -> Option<BudgetReservation> {
        let try_subtract =
            |free: &mut u64| free.checked_sub(amount).map(|remainder| *free = remainder).is_some();
        self.free
            .send_if_modified(try_subtract)
            .then(|| BudgetReservation { amount, free: self.free.clone() })
    }

    /// Reserves `amount` as soon as enough is free. Never returns if `amount` exceeds `total`.
    pub async fn reserve_amount(&self, amount: u64) -> BudgetReservation {
        let mut changes = self.free.subscribe();
        loop {
            if let Some(reservation) = self.try_reserve_amount(amount) {
                return reservation;
            }
            changes.changed().await.expect("`self.free` keeps the channel open");
        }
    }
}

impl Drop for BudgetReservation {
    fn drop(&mut self) {
        self.free.send_modify(|free| *free += self.amount);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn pending_large_reservation_does_not_block_small_ones() {
        let budget = ResourceBudget::new(10);
        let existing = budget.try_reserve_amount(6);
        let mut large = pin!(budget.reserve_amount(8));
        assert!(large.as_mut().now_or_never().is_none());
        assert!(budget.try_reserve_amount(4).is_some());
        assert!(budget.try_reserve_amount(5).is_none());
        drop(existing);
        let granted = large.now_or_never();
        assert_eq!(budget.get_reserved_amount(), 8);
        drop(granted);
        assert_eq!(budget.get_reserved_amount(), 0);
    }
}
