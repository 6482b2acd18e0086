//! Runs a case on real back ends.

use std::sync::Arc;

use irc::driver::Driver;
use irc_ir::schedule::{ArrayDecl, Target};
use irc_ir::{HostArray, IndexBox, Module, Result, Scalar, ensure};
use irc_passes::Options;
use irc_runtime::{Config, DeviceArray, Runtime};
use itertools::{Itertools, izip};

use crate::case::Tuning;
use crate::reference::same;

/// The outputs of a module. It runs as tuned and keeps its arguments; again on used buffers, giving them up; and on the
/// CPU once more with one thread and no time tiles. All runs and all replicas must have the same bits.
pub fn run(
    module: &Module,
    target: Target,
    options: &Options,
    tuning: Tuning,
    args: &[HostArray],
) -> Result<Vec<HostArray>> {
    let driver = Driver { options: options.clone(), ..Driver::default() };
    let compiled = Arc::new(driver.compile(module, target, None, &mut Vec::new())?);
    let load = |Tuning { threads, time_tile, cache_bytes, .. }| {
        let runtime =
            Runtime::new(module.mesh.clone(), Config { threads, time_tile, cache_bytes, ..Config::new(target) })?;
        let loaded = runtime.load(compiled.clone())?;
        let resident: Vec<_> =
            izip!(loaded.inputs(), args).map(|(decl, arg)| upload(&runtime, decl, arg)).try_collect()?;
        Result::<_>::Ok((loaded, resident))
    };
    let (loaded, resident) = load(tuning)?;
    let outputs = download_all(&loaded.call(resident.clone())?)?;
    expect_same("the call changed its arguments", args, &download_all(&resident)?)?;
    expect_same("a second call differs", &outputs, &download_all(&loaded.call(resident)?)?)?;
    if target == Target::Cpu {
        let (loaded, resident) = load(Tuning { threads: Some(1), time_tile: Some(1), ..Tuning::default() })?;
        expect_same("threads or tiles change the bits", &download_all(&loaded.call(resident)?)?, &outputs)?;
    }
    Ok(outputs)
}

fn upload(runtime: &Runtime, decl: &Arc<ArrayDecl>, whole: &HostArray) -> Result<DeviceArray> {
    let mut array = runtime.allocate(decl.clone())?;
    for &rank in runtime.ranks() {
        let owned = array.owned(rank);
        array.write(rank, &owned, part(whole, &owned).bytes())?;
    }
    Ok(array)
}

fn part(whole: &HostArray, region: &IndexBox) -> HostArray {
    HostArray::from_elements(whole.ty().with_shape(&region.shape()), region.points().map(|index| whole.at(&index)))
}

fn download_all(arrays: &[DeviceArray]) -> Result<Vec<HostArray>> {
    arrays.iter().map(download).collect()
}

fn download(array: &DeviceArray) -> Result<HostArray> {
    let ty = array.ty();
    let mut elements: Vec<Option<Scalar>> = vec![None; ty.len() as usize];
    for &rank in array.runtime().ranks() {
        let owned = array.owned(rank);
        let shard = ty.with_shape(&owned.shape());
        let mut bytes = vec![0; shard.bytes() as usize];
        array.read(rank, &owned, &mut bytes)?;
        ensure!(ty.dtype != irc_ir::DType::Bool || bytes.iter().all(|&byte| byte <= 1), "a bool is neither 0 nor 1");
        for (index, element) in izip!(owned.points(), HostArray::from_bytes(shard, bytes).elements()) {
            let position = izip!(&index, &ty.shape).fold(0, |position, (i, n)| position * n + i);
            let first = *elements[position as usize].get_or_insert(element);
            ensure!(same(first, element), "replicas of {ty} have {first} and {element} at {index:?}");
        }
    }
    Ok(HostArray::from_elements(ty.clone(), elements.into_iter().flatten()))
}

fn expect_same(complaint: &str, expected: &[HostArray], got: &[HostArray]) -> Result<()> {
    for (k, (expected, got)) in izip!(expected, got).enumerate() {
        for (index, a, b) in izip!(got.ty().bounds().points(), expected.elements(), got.elements()) {
            ensure!(same(a, b), "{complaint}: array {k} has {b} for {a} at {index:?}");
        }
    }
    Ok(())
}
