//! Chooses and opens the devices that a command runs on.

use std::thread::available_parallelism;

use irc_ir::schedule::Target;
use irc_ir::{Error, Result, ensure};
use irc_runtime::{Config, Runtime, Transport, cuda};

use crate::args::{DeviceArgs, TransportChoice};
use crate::{Job, Program, text};

/// One for each rank, or else for each GPU. The CPU is best used as one device.
pub fn devices_at_hand(job: &Job, target: Option<Target>) -> usize {
    match job.world() {
        Some(world) => world.size(),
        None if target == Some(Target::Cpu) => 1,
        None => cuda::probe().map_or(1, |survey| survey.gpus.len()),
    }
}

/// Collective.
pub(crate) fn open_devices(
    job: &Job,
    program: &impl Program,
    args: &DeviceArgs,
) -> Result<Runtime> {
    let mesh = program.mesh().clone();
    if let Some(world) = job.world().filter(|world| world.size() != mesh.devices()) {
        let ranks = text::count(world.size(), "MPI rank");
        let help = match mesh.axes().next() {
            Some(_) => format!(
                "start {}, or resize the mesh with --mesh auto",
                mesh.devices()
            ),
            None => "give the program a mesh and shard its inputs, or run it without a launcher"
                .to_owned(),
        };
        return Err(Error::new(format!(
            "{ranks} cannot run this mesh ({})",
            text::mesh(&mesh)
        ))
        .with_help(help));
    }
    let transport = match args.transport {
        TransportChoice::Auto | TransportChoice::Local => Transport::Auto,
        TransportChoice::Mpi => Transport::Host,
        TransportChoice::MpiDevice => Transport::Device,
    };
    let config = |target| Config {
        threads: args.threads.map(|threads| threads as usize),
        time_tile: program.time_tile(),
        communicator: job.communicator(),
        transport,
        ..Config::new(target)
    };
    let needs_gpu = transport == Transport::Device || !program.offers(Target::Cpu);
    let implied = if needs_gpu {
        Some(Target::Cuda)
    } else {
        (!program.offers(Target::Cuda)).then_some(Target::Cpu)
    };
    let target = args.target.fixed().or(implied);
    ensure!(
        transport != Transport::Device || target == Some(Target::Cuda),
        "--transport mpi-device needs GPUs"
    );
    if transport == Transport::Device
        && job
            .world()
            .is_some_and(|world| !world.takes_device_memory())
    {
        let doubt = Error::new(
            "this MPI does not say that it takes GPU memory, and will crash if it does not",
        );
        job.warn(&doubt.with_help("`--transport mpi` passes messages through host memory"));
    }
    let runtime = match target {
        Some(target) => job.agree(Runtime::new(mesh, config(target)))?,
        None => {
            let (runtime, reason) = Runtime::preferring_gpu(mesh, config(Target::Cuda))?;
            reason.inspect(|reason| {
                job.note(format_args!("running on the CPU: {}", reason.message()))
            });
            runtime
        }
    };
    if runtime.config().target == Target::Cpu && args.threads.is_none() {
        warn_of_binding(job);
    }
    Ok(runtime)
}

/// Open MPI binds each of two ranks to one core, however many the machine has.
fn warn_of_binding(job: &Job) {
    let Some(world) = job.world() else { return };
    // SAFETY: `sysconf` has no preconditions.
    let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as usize;
    let mine = available_parallelism().map_or(1, usize::from);
    if mine <= 2 && 2 * mine * world.on_node().1 <= cores {
        let message =
            format!("each rank may use only {mine} of this machine's {cores} hardware threads");
        job.warn(
            &Error::new(message)
                .with_help("pass `--bind-to none` to mpirun, or silence this with --threads"),
        );
    }
}
