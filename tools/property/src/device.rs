//! Runs a case on real back ends.

use std::sync::Arc;
use std::time::Duration;

use irc::driver::Driver;
use irc_ir::schedule::{ArrayDecl, Target};
use irc_ir::{ArrayType, DType, HostArray, IndexBox, Module, Result, Scalar, ensure};
use irc_passes::Options;
use irc_runtime::{Compiled, Config, DeviceArray, Runtime};
use itertools::{Itertools, izip};

use crate::case::Tuning;
use crate::ranks;
use crate::reference::same;

/// What one device holds of an array.
type Shard = (IndexBox, HostArray);

/// What one process holds of each of several arrays.
type Held = Vec<Vec<Shard>>;

/// What one process sees of two calls.
struct Calls {
    /// The outputs of a call that must keep its arguments.
    first: Held,
    /// Those arguments, afterwards.
    args: Held,
    /// The outputs of a call that takes them.
    second: Held,
}

/// A module's code, and the processor time that it took, which other work on the machine does not
/// add to.
pub fn compile(
    module: &Module,
    target: Target,
    options: &Options,
    tuning: Tuning,
) -> Result<(Arc<Compiled>, Duration)> {
    let driver = Driver {
        options: options.clone(),
        cpu: tuning.x86_level.map(|level| format!("x86-64-v{level}")),
        ..Driver::default()
    };
    let start = processor_time();
    let compiled = driver.compile(module, target, None, &mut Vec::new())?;
    Ok((compiled.into(), processor_time() - start))
}

fn processor_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The outputs of a module. It runs as tuned, and again plainly: in one process, with one thread
/// and no time tiles. All runs and all replicas must have the same bits.
pub fn run(
    module: &Module,
    compiled: &Arc<Compiled>,
    tuning: Tuning,
    args: &[HostArray],
) -> Result<Vec<HostArray>> {
    let target = compiled.schedule.target;
    let outputs = module.graph.result_types();
    let inputs = module.graph.param_types();
    let config = Config {
        threads: tuning.threads,
        time_tile: tuning.time_tile,
        cache_bytes: tuning.cache_bytes,
        ..Config::new(target)
    };
    let processes = if tuning.as_ranks {
        as_ranks(compiled, &config, args)
    } else {
        vec![two_calls(compiled, config, args)?]
    };
    let first = join_all(&outputs, processes.iter().map(|calls| &calls.first))?;
    let kept = join_all(&inputs, processes.iter().map(|calls| &calls.args))?;
    let second = join_all(&outputs, processes.iter().map(|calls| &calls.second))?;
    expect_same("the call changed its arguments", args, &kept)?;
    expect_same("a second call differs", &first, &second)?;
    if target == Target::Cpu {
        let config = Config {
            threads: Some(1),
            time_tile: Some(1),
            ..Config::new(target)
        };
        let plain = join_all(&outputs, [&two_calls(compiled, config, args)?.first])?;
        expect_same("the tuning changes the bits", &plain, &first)?;
    }
    Ok(first)
}

fn two_calls(compiled: &Arc<Compiled>, config: Config, args: &[HostArray]) -> Result<Calls> {
    let runtime = Runtime::new(compiled.schedule.mesh.clone(), config)?;
    let loaded = runtime.load(compiled.clone())?;
    let resident: Vec<_> = izip!(loaded.inputs(), args)
        .map(|(decl, arg)| upload(&runtime, decl, arg))
        .try_collect()?;
    let read = |arrays: &[DeviceArray]| arrays.iter().map(download).collect::<Result<Vec<_>>>();
    Ok(Calls {
        first: read(&loaded.call(resident.clone())?)?,
        args: read(&resident)?,
        second: read(&loaded.call(resident)?)?,
    })
}

/// A failure is a panic, as the other ranks would wait for ever.
fn as_ranks(compiled: &Arc<Compiled>, config: &Config, args: &[HostArray]) -> Vec<Calls> {
    std::thread::scope(|scope| {
        let start = |member| {
            let config = Config {
                communicator: Some(Arc::new(member)),
                ..config.clone()
            };
            scope.spawn(move || {
                two_calls(compiled, config, args).unwrap_or_else(|error| panic!("{error}"))
            })
        };
        let ranks = ranks::job(compiled.schedule.mesh.devices())
            .into_iter()
            .map(start)
            .collect_vec();
        ranks
            .into_iter()
            .map(|rank| rank.join().expect("a panic ends the process"))
            .collect()
    })
}

fn upload(runtime: &Runtime, decl: &Arc<ArrayDecl>, whole: &HostArray) -> Result<DeviceArray> {
    let mut array = runtime.allocate(decl.clone())?;
    for &rank in runtime.ranks() {
        let owned = array.owned(rank);
        let elements = owned.points().map(|index| whole.at(&index));
        let shard = HostArray::from_elements(whole.ty().with_shape(&owned.shape()), elements);
        array.write(rank, &owned, shard.bytes())?;
    }
    Ok(array)
}

fn download(array: &DeviceArray) -> Result<Vec<Shard>> {
    let shard = |&rank| {
        let owned = array.owned(rank);
        let ty = array.ty().with_shape(&owned.shape());
        let mut bytes = vec![0; ty.bytes() as usize];
        array.read(rank, &owned, &mut bytes)?;
        ensure!(
            ty.dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1),
            "a bool is neither 0 nor 1"
        );
        Ok((owned, HostArray::from_bytes(ty, bytes)))
    };
    array.runtime().ranks().iter().map(shard).collect()
}

fn join_all<'a>(
    types: &[ArrayType],
    processes: impl IntoIterator<Item = &'a Held> + Clone,
) -> Result<Vec<HostArray>> {
    let shards = |k: usize| processes.clone().into_iter().flat_map(move |held| &held[k]);
    izip!(0.., types)
        .map(|(k, ty)| join(ty, shards(k)))
        .collect()
}

fn join<'a>(ty: &ArrayType, shards: impl Iterator<Item = &'a Shard>) -> Result<HostArray> {
    let mut elements: Vec<Option<Scalar>> = vec![None; ty.len() as usize];
    let held = shards.flat_map(|(owned, values)| izip!(owned.points(), values.elements()));
    for (index, element) in held {
        let position = izip!(&index, &ty.shape).fold(0, |position, (i, n)| position * n + i);
        let first = *elements[position as usize].get_or_insert(element);
        ensure!(
            same(first, element),
            "replicas of {ty} have {first} and {element} at {index:?}"
        );
    }
    let elements = elements.into_iter().flatten();
    Ok(HostArray::from_elements(ty.clone(), elements))
}

fn expect_same(complaint: &str, expected: &[HostArray], got: &[HostArray]) -> Result<()> {
    for (k, (expected, got)) in izip!(expected, got).enumerate() {
        let bounds = got.ty().bounds();
        for (index, a, b) in izip!(bounds.points(), expected.elements(), got.elements()) {
            ensure!(
                same(a, b),
                "{complaint}: array {k} has {b} for {a} at {index:?}"
            );
        }
    }
    Ok(())
}
