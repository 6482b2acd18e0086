//! Runs a case on real back ends.

use std::sync::Arc;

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

/// The outputs of a module. It runs as tuned, and again plainly: in one process, with one thread
/// and no time tiles. All runs and all replicas must have the same bits.
pub fn run(
    module: &Module,
    target: Target,
    options: &Options,
    tuning: Tuning,
    args: &[HostArray],
) -> Result<Vec<HostArray>> {
    let driver = Driver {
        options: options.clone(),
        cpu: tuning.x86_level.map(|level| format!("x86-64-v{level}")),
        ..Driver::default()
    };
    let compiled = Arc::new(driver.compile(module, target, None, &mut Vec::new())?);
    let outputs = module.graph.result_types();
    let inputs = module.graph.param_types();
    let Tuning {
        threads,
        time_tile,
        cache_bytes,
        ..
    } = tuning;
    let config = Config {
        threads,
        time_tile,
        cache_bytes,
        ..Config::new(target)
    };
    let processes = if tuning.as_ranks {
        as_ranks(&compiled, &config, args)
    } else {
        vec![two_calls(&compiled, config, args)?]
    };
    let whole = |k: usize, types| join_all(types, processes.iter().map(|seen| &seen[k]));
    let first = whole(0, &outputs)?;
    expect_same("the call changed its arguments", args, &whole(1, &inputs)?)?;
    expect_same("a second call differs", &first, &whole(2, &outputs)?)?;
    if target == Target::Cpu {
        let [plain, ..] = two_calls(
            &compiled,
            Config {
                threads: Some(1),
                time_tile: Some(1),
                ..Config::new(target)
            },
            args,
        )?;
        expect_same(
            "the tuning changes the bits",
            &join_all(&outputs, [&plain])?,
            &first,
        )?;
    }
    Ok(first)
}

/// The outputs of a call that must keep its arguments, those arguments afterwards, and the outputs
/// of one that takes them.
fn two_calls(
    compiled: &Arc<Compiled>,
    config: Config,
    args: &[HostArray],
) -> Result<[Vec<Vec<Shard>>; 3]> {
    let runtime = Runtime::new(compiled.schedule.mesh.clone(), config)?;
    let loaded = runtime.load(compiled.clone())?;
    let resident: Vec<_> = izip!(loaded.inputs(), args)
        .map(|(decl, arg)| upload(&runtime, decl, arg))
        .try_collect()?;
    let read = |arrays: &[DeviceArray]| arrays.iter().map(download).collect::<Result<Vec<_>>>();
    Ok([
        read(&loaded.call(resident.clone())?)?,
        read(&resident)?,
        read(&loaded.call(resident)?)?,
    ])
}

/// A failure is a panic, as the other ranks would wait for ever.
fn as_ranks(
    compiled: &Arc<Compiled>,
    config: &Config,
    args: &[HostArray],
) -> Vec<[Vec<Vec<Shard>>; 3]> {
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
        array.write(
            rank,
            &owned,
            HostArray::from_elements(whole.ty().with_shape(&owned.shape()), elements).bytes(),
        )?;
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
    processes: impl IntoIterator<Item = &'a Vec<Vec<Shard>>> + Clone,
) -> Result<Vec<HostArray>> {
    izip!(0.., types)
        .map(|(k, ty)| {
            join(
                ty,
                processes.clone().into_iter().flat_map(|arrays| &arrays[k]),
            )
        })
        .collect()
}

fn join<'a>(ty: &ArrayType, shards: impl Iterator<Item = &'a Shard>) -> Result<HostArray> {
    let mut elements: Vec<Option<Scalar>> = vec![None; ty.len() as usize];
    for (index, element) in
        shards.flat_map(|(owned, values)| izip!(owned.points(), values.elements()))
    {
        let position = izip!(&index, &ty.shape).fold(0, |position, (i, n)| position * n + i);
        let first = *elements[position as usize].get_or_insert(element);
        ensure!(
            same(first, element),
            "replicas of {ty} have {first} and {element} at {index:?}"
        );
    }
    Ok(HostArray::from_elements(
        ty.clone(),
        elements.into_iter().flatten(),
    ))
}

fn expect_same(complaint: &str, expected: &[HostArray], got: &[HostArray]) -> Result<()> {
    for (k, (expected, got)) in izip!(expected, got).enumerate() {
        for (index, a, b) in izip!(
            got.ty().bounds().points(),
            expected.elements(),
            got.elements()
        ) {
            ensure!(
                same(a, b),
                "{complaint}: array {k} has {b} for {a} at {index:?}"
            );
        }
    }
    Ok(())
}
