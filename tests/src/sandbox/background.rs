//! The runtime that outlives every test.

use std::{io, net::TcpListener, panic::resume_unwind, sync::LazyLock};

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tandem_service::cli::install_tls_provider();
    Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("sandbox")
        .enable_all()
        .build()
        .expect("a runtime starts")
});

/// Starts a task that lasts as long as its handle.
pub(super) fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(RUNTIME.spawn(task))
}

/// Runs a task there and waits for it, so that the connections which it opens are not closed with
/// the caller's runtime.
pub(super) async fn run<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> T {
    spawn(task)
        .await
        .unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// A free loopback port, ready to be handed to a server on the runtime.
pub(super) fn listen() -> io::Result<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
