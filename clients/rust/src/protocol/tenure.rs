//! What is known of a hold's limit and fence, which conversions change.

pub struct Tenure {
    pub fence: i64,
    /// The loosest limit that the server may have for it. `u32::MAX` if it is shared.
    pub limit: u32,
    /// More than one after re-entry.
    pub guards: usize,
    /// A conversion may have changed the fence.
    is_fence_in_doubt: bool,
    /// A conversion to this limit got no reply, and may yet arrive.
    strictest: u32,
    /// While a conversion is under way: the limit before it, and whether the fence was in doubt.
    before: Option<(u32, bool)>,
}

impl Tenure {
    pub fn new(fence: i64, limit: u32) -> Self {
        Self { fence, limit, guards: 1, is_fence_in_doubt: false, strictest: 1, before: None }
    }

    /// The fence to send with a renewal or a write.
    pub fn known_fence(&self) -> Option<i64> {
        (!self.is_fence_in_doubt).then_some(self.fence)
    }

    /// Whether a conversion may explain a refusal of this fence.
    pub fn is_outdated(&self, sent: Option<i64>) -> bool {
        sent.is_some() && sent != self.known_fence()
    }

    /// No conversion is under way, or may yet arrive.
    pub fn is_settled(&self) -> bool {
        !self.is_fence_in_doubt && self.before.is_none() && self.strictest <= self.limit
    }

    /// Whatever becomes of the conversion, the looser of the two limits is then true.
    pub fn begin_conversion(&mut self, limit: u32) -> Result<(), &'static str> {
        if self.before.is_some() {
            return Err("the hold is being converted already");
        } else if limit > self.limit && self.guards > 1 {
            return Err("a hold that is re-entered cannot be loosened");
        } else if limit < self.strictest {
            return Err("an earlier conversion got no reply and may yet loosen the hold, so take a new one");
        }
        self.before = Some((self.limit, self.is_fence_in_doubt));
        self.limit = self.limit.max(limit);
        self.is_fence_in_doubt = true;
        Ok(())
    }

    pub fn went_unanswered(&mut self, limit: u32) {
        self.strictest = self.strictest.max(limit);
    }

    pub fn converted(&mut self, limit: u32, fence: i64) {
        self.limit = limit;
        self.fence = fence;
        self.is_fence_in_doubt = false;
    }

    /// `was_refused` says that the server has surely changed nothing.
    pub fn end_conversion(&mut self, was_refused: bool) {
        if let Some((limit, was_in_doubt)) = self.before.take().filter(|_| was_refused) {
            self.limit = limit;
            self.is_fence_in_doubt = was_in_doubt;
        }
    }
}
