//! A proxy between a client and the real API server, which injects faults into chosen requests and
//! forwards the rest unchanged.

mod relay;
mod rules;

use std::{io, mem, net::SocketAddr, sync::Arc};

use anyhow::{Result, ensure};
use axum_server::{Handle, accept::NoDelayAcceptor, tls_rustls::RustlsAcceptor};
use parking_lot::Mutex;
use relay::WatchFault;
pub use rules::{Call, Fault};
use tokio::sync::broadcast;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Access, TIMEOUT, access::background_client, background, within};

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    rules: Vec<Rule>,
    injected: Vec<(Call, Fault)>,
    healed: CancellationToken,
}

struct Shared {
    upstream: kube::Client,
    state: Mutex<State>,
    watches: broadcast::Sender<WatchFault>,
}

impl Shared {
    /// The fault for a call, if any, and the token that ends a hold.
    fn choose_fault(&self, call: &Call) -> (Option<Fault>, CancellationToken) {
        let mut state = self.state.lock();
        let fault = state.rules.iter_mut().find_map(|rule| rule(call));
        state
            .injected
            .extend(fault.map(|fault| (call.clone(), fault)));
        (fault, state.healed.clone())
    }
}

/// The proxy, which stops when this is dropped. Of its rules, the earliest that names a fault wins.
pub struct FaultProxy {
    access: Access,
    shared: Arc<Shared>,
    connections: Handle<SocketAddr>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl FaultProxy {
    /// Starts a proxy to the cluster of `access`, with no rules.
    pub async fn start(access: &Access) -> Result<Self> {
        let mut config = access.config();
        // Each request brings its own credentials.
        config.auth_info = Default::default();
        config.disable_compression = true;
        config.read_timeout = None;
        let watches = broadcast::Sender::new(16);
        let shared = Arc::new(Shared {
            upstream: background_client(config),
            state: Mutex::default(),
            watches,
        });
        let listener = background::listen()?;
        let server = format!("https://{}", listener.local_addr()?);
        let acceptor = RustlsAcceptor::new(access.files.tls().await?).acceptor(NoDelayAcceptor);
        let connections = Handle::new();
        let relayed = shared.clone();
        let handle = connections.clone();
        let service = tower::service_fn(move |request: http::Request<_>| {
            relay::relay(relayed.clone(), request.map(axum::body::Body::new))
        });
        let _server = background::spawn(async move {
            let server = axum_server::from_tcp(listener)?
                .acceptor(acceptor)
                .handle(handle);
            server.serve(tower::make::Shared::new(service)).await
        });
        Ok(Self {
            access: access.at(&server),
            shared,
            connections,
            _server,
        })
    }

    /// The identity that the proxy was started with, by way of the proxy.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Adds a rule, which sees each request for which no earlier rule has chosen a fault.
    pub fn rule(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        self.shared.state.lock().rules.push(Box::new(rule));
    }

    /// Injects a fault into every request that matches.
    pub fn always(&self, fault: Fault, matches: impl Fn(&Call) -> bool + Send + 'static) {
        self.rule(move |call| matches(call).then_some(fault));
    }

    /// Injects a fault into the next `count` requests that match.
    pub fn next(
        &self,
        count: usize,
        fault: Fault,
        matches: impl Fn(&Call) -> bool + Send + 'static,
    ) {
        let mut left = 0..count;
        self.rule(move |call| (matches(call) && left.next().is_some()).then_some(fault));
    }

    /// Injects random transient faults into about `share` of the requests that match. The same seed
    /// and requests give the same faults.
    pub fn storm(&self, seed: u64, share: f64, matches: impl Fn(&Call) -> bool + Send + 'static) {
        let mut rng = fastrand::Rng::with_seed(seed);
        self.rule(move |call| {
            (matches(call) && rng.f64() < share).then(|| Fault::random_transient(call, &mut rng))
        });
    }

    /// Removes all rules, and forwards the held requests. Muted watches are cut, so that their
    /// clients resume them.
    pub fn heal(&self) {
        let mut state = self.shared.state.lock();
        state.rules.clear();
        mem::take(&mut state.healed).cancel();
        self.disrupt_watches(WatchFault::CutIfMuted);
    }

    /// Makes the open watches lose their events from now on. Follow it with
    /// [`FaultProxy::expire_watches`] to make a change that only a new list can reveal.
    pub fn mute_watches(&self) {
        self.disrupt_watches(WatchFault::Mute);
    }

    /// Ends the open watches with 410, after which a client must list again.
    pub fn expire_watches(&self) {
        self.disrupt_watches(WatchFault::Expire);
    }

    /// Breaks the open watches' connections.
    pub fn cut_watches(&self) {
        self.disrupt_watches(WatchFault::Cut);
    }

    /// How many watches are open.
    pub fn open_watches(&self) -> usize {
        self.shared.watches.receiver_count()
    }

    /// The requests into which rules have injected a fault, in order. A test should check that its
    /// faults did happen.
    pub fn injected(&self) -> Vec<(Call, Fault)> {
        self.shared.state.lock().injected.clone()
    }

    /// Waits until rules have injected at least `count` faults.
    pub async fn wait_injected(&self, count: usize) -> Result<()> {
        within(
            TIMEOUT,
            &format!("{count} faults are injected"),
            async || {
                let injected = self.injected();
                ensure!(injected.len() >= count, "{injected:#?}");
                Ok(())
            },
        )
        .await
    }

    fn disrupt_watches(&self, watch_fault: WatchFault) {
        // It fails only when no watch is open.
        self.shared.watches.send(watch_fault).ok();
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.connections.shutdown();
    }
}
