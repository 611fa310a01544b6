//! The answer to a request that travels through the actors.

use std::sync::Arc;

/// Tells whoever asked that their request is over, when its last clone is dropped. No failure can
/// therefore leave them waiting.
#[derive(Clone, Default)]
pub struct Reply {
    _on_drop: Option<Arc<OnDrop>>,
}

struct OnDrop(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Reply {
    pub fn new(done: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self { _on_drop: Some(Arc::new(OnDrop(Some(Box::new(done))))) }
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(done) = self.0.take() {
            done();
        }
    }
}
