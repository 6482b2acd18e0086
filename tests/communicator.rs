//! The MPI communicator. Each test runs itself again under `mpirun`.

use irc_ir::{Error, Rank};
use irc_runtime::comm::{self, Communicator, Parcel, Route};
use itertools::Itertools;

use crate::support::relaunch_under_mpi;
use crate::support::sample::{FILES, assert_result, sandbox};

const RANKS: usize = 3;

/// Runs `body` on every rank, with messages of at most `limit` bytes.
fn on_all_ranks(limit: usize, body: impl FnOnce(&dyn Communicator)) {
    match relaunch_under_mpi(&format!("IRC_MPI_MESSAGE_BYTES={limit}"), RANKS) {
        Some(job) => assert!(
            job.status.success() && job.stdout.matches("1 passed").count() == RANKS,
            "{job}"
        ),
        None => {
            body(&*comm::world().unwrap());
            comm::finalize();
        }
    }
}

/// What one rank says to another. Most are too long to be buffered, and ranks 0 and 2 say nothing
/// to each other.
fn message(from: usize, to: usize) -> Vec<u8> {
    let length = if from.abs_diff(to) == 1 {
        100_000 * from + 1001 * to + 7
    } else {
        0
    };
    let mut rng = fastrand::Rng::with_seed((from * RANKS + to) as u64);
    (0..length).map(|_| rng.u8(..)).collect()
}

fn exchange_with_neighbours(world: &dyn Communicator, group: Option<Vec<Rank>>) {
    let me = world.rank().0;
    let pack = |message: &dyn Fn(usize) -> Vec<u8>| {
        let mut parcels = Vec::new();
        let mut bytes = Vec::new();
        for peer in (0..RANKS).filter(|&peer| !message(peer).is_empty()) {
            parcels.push(Parcel {
                peer: Rank(peer),
                offset: bytes.len(),
                bytes: message(peer).len(),
            });
            bytes.extend(message(peer));
        }
        (parcels, bytes)
    };
    let (sends, outbox) = pack(&|peer| message(me, peer));
    let (receives, wanted) = pack(&|peer| message(peer, me));
    let route = Route {
        sends,
        receives,
        group,
        largest_box: 300_000,
    };
    let mut inbox = vec![0; wanted.len()];
    let mut interiors = 0;
    let mut meanwhile = |advance: &dyn Fn()| {
        advance();
        interiors += 1;
        Ok(())
    };
    // SAFETY: the parcels were cut from these two buffers, which nothing else touches meanwhile.
    unsafe { world.exchange(&route, outbox.as_ptr(), inbox.as_mut_ptr(), &mut meanwhile) }.unwrap();
    assert!(inbox == wanted && interiors == 1);
}

fn use_every_transfer(world: &dyn Communicator) {
    assert_eq!(
        (world.size(), world.on_node()),
        (RANKS, (world.rank().0, RANKS))
    );
    exchange_with_neighbours(world, None);
    exchange_with_neighbours(world, Some((0..RANKS).map(Rank).collect()));
    assert!(world.broadcast(Rank(2), &message(world.rank().0, 1)) == message(2, 1));
    assert!(
        world.all_gather(&message(world.rank().0, 1))
            == (0..RANKS).map(|rank| message(rank, 1)).collect_vec()
    );
    let mut received = vec![0; message(1, 2).len()];
    match world.rank().0 {
        1 => world.send(Rank(2), &message(1, 2)),
        2 => {
            world.receive(Rank(1), &mut received);
            assert!(received == message(1, 2));
        }
        _ => {}
    }
}

#[test]
fn messages_arrive_whole() {
    on_all_ranks(1 << 30, use_every_transfer);
}

#[test]
fn messages_past_the_limit_are_split() {
    on_all_ranks(999, use_every_transfer);
}

#[test]
fn all_ranks_learn_of_a_failure() {
    on_all_ranks(1 << 30, |world| {
        let fail_from = |first| {
            if world.rank().0 >= first {
                Err(Error::new("no"))
            } else {
                Ok(())
            }
        };
        let verdicts = [0, 1, RANKS].map(|first| {
            comm::agree(Some(world), fail_from(first)).map_err(|error| error.to_string())
        });
        assert_eq!(
            verdicts,
            [Err("no".into()), Err("rank 1: no".into()), Ok(())]
        );
        assert_eq!(
            comm::share(Some(world), Rank(1), || Ok(world.rank())),
            Ok(Rank(1))
        );
    });
}

#[test]
fn a_program_runs_with_messages_that_split_its_elements() {
    let sandbox = sandbox();
    sandbox.ok(&format!(
        "IRC_MPI_MESSAGE_BYTES=13 mpirun -n 3 irc run program.json --mesh x=3 {FILES}"
    ));
    assert_result(&sandbox, "out");
}

#[test]
fn the_launcher_of_another_mpi_is_noticed() {
    sandbox().refused(
        &format!("MPI_LOCALNRANKS=2 irc run program.json {FILES}"),
        &["MPI sees only this one"],
    );
}

#[test]
fn the_local_transport_never_starts_mpi() {
    let sandbox = sandbox();
    sandbox.ok(&format!(
        "MPI_LOCALNRANKS=2 irc run program.json {FILES} --transport local"
    ));
    assert_result(&sandbox, "out");
}
