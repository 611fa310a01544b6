//! Work that may block, and so belongs on another thread than the one that takes the signals.

use crate::threads;
use std::sync::mpsc::{self, Receiver};

type Work<T> = Box<dyn FnOnce() -> T + Send>;

pub enum Job<T> {
    Waiting(Work<T>),
    /// With where its result will come.
    Started(Receiver<T>),
}

impl<T: Send + 'static> Job<T> {
    pub fn new(work: impl FnOnce() -> T + Send + 'static) -> Self {
        Self::Waiting(Box::new(work))
    }

    /// The job goes on waiting if no thread can be had.
    pub fn start(self) -> Self {
        let Self::Waiting(work) = self else { return self };
        // The work is handed over once the thread exists, so that we keep it if there is none.
        let (give_work, take_work) = mpsc::channel::<Work<T>>();
        let (give_result, result) = mpsc::channel();
        let body = move || {
            if let Ok(work) = take_work.recv() {
                let _ = give_result.send(work());
            }
        };
        if threads::spawn("finish", body).is_err() {
            return Self::Waiting(work);
        }
        let _ = give_work.send(work);
        Self::Started(result)
    }
}
