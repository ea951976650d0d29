//! The lock on a device's memory, as the model checker sees it.

pub type Guard<'a, T> = loom::sync::MutexGuard<'a, T>;

pub struct Lock<T>(loom::sync::Mutex<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        self.0.lock().unwrap()
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.0.try_lock().ok()
    }
}
