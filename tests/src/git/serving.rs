//! A server on a thread of its own, so that it outlives any one test's runtime and answers while a
//! test blocks.

use std::{
    net::{SocketAddr, TcpListener},
    thread,
};

use tokio::sync::oneshot;

/// Stops the server when dropped.
pub(super) struct Serving {
    pub address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Serving {
    pub fn start<F: Future>(serve: impl FnOnce(TcpListener) -> F + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        listener.set_nonblocking(true).expect("a usable socket");
        let address = listener.local_addr().expect("a bound socket");
        let (stop, stopped) = oneshot::channel();
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .expect("a runtime");
            runtime.block_on(async {
                tokio::select! {
                    _ = serve(listener) => {}
                    _ = stopped => {}
                }
            });
        });
        Self {
            address,
            _stop: stop,
        }
    }
}
