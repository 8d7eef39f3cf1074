//! Replicas that work side by side. Each holds one seat: a Lease named like the leader's, with a
//! number after it.
//!
//! A replica marks what it works on with its *tenure*, which no other spell on any seat shares. A
//! tenure that has left the Leases never returns, so what bears it is free. A seat that stops being
//! renewed is vacated by the others.
//!
//! A leader that does not share works on everything. It therefore waits until all seats are vacant,
//! and whoever sees such a leader leaves its seat.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::{
    Attempt, Election, Error, Fence, RETRY, SHARING, Term, bounded, duration_of, holder_of,
};
use crate::describe;

/// Who was seated.
#[derive(Clone, Debug)]
pub struct Attendance {
    /// A tenure that began before this time and is not listed has ended.
    pub as_of: Instant,
    /// The tenure on each seat that is taken.
    pub seats: BTreeMap<u32, String>,
}

/// What a replica knows while it is seated.
pub struct Seat {
    /// Its own tenure.
    pub tenure: String,
    /// Renewed about every second. It always lists this replica.
    pub attendance: watch::Receiver<Attendance>,
}

/// Follows the seats, and vacates those whose holders have stopped.
struct Usher {
    api: Api<Lease>,
    name: String,
    /// Each taken seat as last seen, and since when it has been so.
    taken: BTreeMap<u32, (Lease, Instant)>,
}

impl Usher {
    /// Also gives the leader, if it does not share.
    async fn survey(&mut self) -> Result<(Attendance, Option<String>), Error> {
        let as_of = Instant::now();
        let leases = bounded(self.api.list(&ListParams::default())).await?.items;
        // Deleting a Lease does not stop its holder, so the last one seen still counts.
        let is_listed = |seen: &Lease| {
            leases
                .iter()
                .any(|lease| lease.metadata.name == seen.metadata.name)
        };
        self.taken
            .retain(|_, (seen, since)| is_listed(seen) || since.elapsed() < duration_of(seen));
        let mut loner = None;
        for lease in leases {
            let name = lease.name_any();
            let number = name
                .strip_prefix(&self.name)
                .and_then(|rest| rest.strip_prefix('-')?.parse().ok());
            if let Some(number) = number {
                self.note(number, lease).await?;
            } else if name == self.name && !lease.labels().contains_key(SHARING) {
                loner = holder_of(&lease).map(Into::into);
            }
        }
        let seats = self
            .taken
            .iter()
            .map(|(number, (lease, _))| (*number, tenure_of(lease)))
            .collect();
        Ok((Attendance { as_of, seats }, loner))
    }

    async fn note(&mut self, number: u32, mut lease: Lease) -> Result<(), Error> {
        match self
            .taken
            .get(&number)
            .filter(|(seen, _)| seen.spec == lease.spec)
        {
            _ if holder_of(&lease).is_none() => drop(self.taken.remove(&number)),
            None => drop(self.taken.insert(number, (lease, Instant::now()))),
            Some((_, since)) if since.elapsed() < duration_of(&lease) => {}
            Some(_) => {
                let holder = lease.spec.get_or_insert_default().holder_identity.take();
                match bounded(
                    self.api
                        .replace(&lease.name_any(), &PostParams::default(), &lease),
                )
                .await
                {
                    Ok(_) => info!(
                        seat = number,
                        holder, "vacated the seat of a replica that has stopped"
                    ),
                    Err(error) if error.is_race() => return Ok(()),
                    Err(error) => return Err(error),
                }
                self.taken.remove(&number);
            }
        }
        Ok(())
    }
}

fn tenure_of(lease: &Lease) -> String {
    let since = lease
        .spec
        .as_ref()
        .and_then(|spec| spec.acquire_time.as_ref());
    format!(
        "{}@{}",
        holder_of(lease).unwrap_or_default(),
        since.map_or(0, |time| time.0.as_microsecond())
    )
}

/// Waits until no replica is seated beside the Lease `name`. A leader that does not share calls it
/// before it works.
pub async fn wait_vacant(client: Client, namespace: &str, name: &str) {
    let mut usher = Usher {
        api: Api::namespaced(client, namespace),
        name: name.into(),
        taken: BTreeMap::new(),
    };
    let mut last = None;
    loop {
        let reason = match usher.survey().await {
            Ok((attendance, _)) if attendance.seats.is_empty() => return,
            // Sharing needs this right, so an account without it has no seats.
            Err(error) if error.status() == Some(403) => return,
            Ok(_) => "replicas that share the work have yet to stop".into(),
            Err(error) => describe(&error),
        };
        if last.replace(reason.clone()).as_ref() != Some(&reason) {
            info!(reason, "waiting for the seats to be vacant");
        }
        sleep(RETRY).await;
    }
}

/// One process's place among those that share. Needs `list` on Leases, besides what an [`Election`]
/// needs.
pub(crate) struct Sitter {
    leadership: Election,
    fence: Fence,
    seat: Mutex<Option<Election>>,
}

impl Sitter {
    pub(crate) fn new(leadership: Election, fence: Fence) -> Self {
        Self {
            leadership,
            fence,
            seat: Mutex::default(),
        }
    }

    /// Calls `work` each time that this process is seated, and drops its future before the seat can
    /// be vacated.
    pub(crate) async fn run<F: Future<Output = Infallible>>(
        &self,
        mut work: impl FnMut(Seat) -> F,
    ) -> Infallible {
        let candidate = &self.leadership.0;
        let mut usher = Usher {
            api: candidate.api.clone(),
            name: candidate.name.clone(),
            taken: BTreeMap::new(),
        };
        loop {
            let term = self.sit(&mut usher).await;
            let tenure = tenure_of(&term.lease);
            info!(lease = term.lease.name_any(), tenure, "sharing the work");
            let reason = term
                .run(attend(&mut usher, tenure, &mut work))
                .await
                .unwrap_or_else(|lost| lost.to_string());
            warn!(reason, "stopped sharing the work");
        }
    }

    /// Vacates this process's seat, if it has one. Stop the work first.
    pub(crate) async fn leave(&self) -> Result<(), Error> {
        let Some(seat) = self.seat.lock().clone() else {
            return Ok(());
        };
        seat.release().await?;
        *self.seat.lock() = None;
        Ok(())
    }

    async fn sit(&self, usher: &mut Usher) -> Term {
        let mut last = None;
        loop {
            let reason = match self.try_to_sit(usher).await {
                Ok(Ok(term)) => return *term,
                Ok(Err(reason)) => reason,
                Err(error) => describe(&error),
            };
            if last.replace(reason.clone()).as_ref() != Some(&reason) {
                info!(reason, "waiting for a seat");
            }
            sleep(RETRY).await;
        }
    }

    /// Goes back to the seat that names this process, or else takes the first vacant one.
    async fn try_to_sit(&self, usher: &mut Usher) -> Result<Result<Box<Term>, String>, Error> {
        if let (_, Some(leader)) = usher.survey().await? {
            self.leave().await?;
            return Ok(Err(format!("{leader} leads, and does not share")));
        }
        let own = usher
            .taken
            .iter()
            .find(|(_, (lease, _))| holder_of(lease) == Some(self.leadership.identity()));
        let vacant = (0..).filter(|number| !usher.taken.contains_key(number));
        let mut numbers = own.map(|(number, _)| *number).into_iter().chain(vacant);
        let candidate = &self.leadership.0;
        while let Some(name) = numbers
            .next()
            .map(|number| format!("{}-{number}", usher.name))
        {
            let identity = Arc::clone(&candidate.identity);
            let seat = Election::fenced(
                candidate.api.clone(),
                &name,
                identity,
                self.fence.clone(),
                true,
            );
            *self.seat.lock() = Some(seat.clone());
            if let Attempt::Won(term) = seat.try_acquire().await? {
                return Ok(Ok(term));
            }
        }
        Ok(Err("every seat is taken".into()))
    }
}

/// Works from the first survey that confirms the seat until one that does not, and gives the
/// reason.
async fn attend<F: Future<Output = Infallible>>(
    usher: &mut Usher,
    tenure: String,
    work: impl FnOnce(Seat) -> F,
) -> String {
    let (publish, attendance) = match confirm(usher, &tenure).await {
        Ok(first) => watch::channel(first),
        Err(reason) => return reason,
    };
    let surveys = async {
        loop {
            sleep(RETRY).await;
            match confirm(usher, &tenure).await {
                Ok(attendance) => drop(publish.send_replace(attendance)),
                Err(reason) => return reason,
            }
        }
    };
    tokio::select! {
        reason = surveys => reason,
        never = work(Seat { tenure: tenure.clone(), attendance }) => match never {},
    }
}

/// The next attendance that can be read, or why this tenure must end.
async fn confirm(usher: &mut Usher, tenure: &str) -> Result<Attendance, String> {
    loop {
        match usher.survey().await {
            Ok((_, Some(leader))) => return Err(format!("{leader} leads, and does not share")),
            Ok((attendance, None)) if attendance.seats.values().any(|seated| seated == tenure) => {
                return Ok(attendance);
            }
            Ok(_) => return Err("its Lease was changed".into()),
            Err(error) => warn!(error = describe(&error), "cannot see the other replicas"),
        }
        sleep(RETRY).await;
    }
}
