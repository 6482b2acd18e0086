//! Runs a schedule. One thread walks it for all the devices of the process, and hands their work to
//! a backend.
//!
//! Boxes, addresses and messages are worked out when a program is loaded, so that a call only fills
//! in buffers.

mod call;
mod device_launch;
mod exchange;
mod ghosts;
mod launch;
mod machine;
mod margins;
mod native;
mod observer;
mod plan;
mod product;
mod relay;
mod shipments;
mod slots;
mod transfer;

use std::sync::Arc;

use irc_ir::routine::Closure;
use irc_ir::schedule::{ArrayDecl, ArrayId, Schedule};
use irc_ir::{Error, HostArray, Result, ensure};
use itertools::Itertools;
pub use observer::Observer;
use rustc_hash::FxHashMap;

use self::exchange::ExchangePlan;
use self::machine::{Machine, Values};
use self::margins::Claims;
use self::plan::{BlockPlan, Planner};
use self::shipments::Meshes;
use crate::array::Shards;
use crate::backend::{Backend, Kernels};
use crate::comm::check_may_communicate;
use crate::{Compiled, DeviceArray, Runtime};

/// A program whose code and constants are on the devices.
pub struct Loaded {
    runtime: Runtime,
    compiled: Arc<Compiled>,
    kernels: Kernels,
    main: BlockPlan,
    constants: Vec<(ArrayId, Shards)>,
    inputs: Vec<Arc<ArrayDecl>>,
    outputs: Vec<Arc<ArrayDecl>>,
}

impl Runtime {
    pub fn load(&self, compiled: Arc<Compiled>) -> Result<Loaded> {
        let schedule = &compiled.schedule;
        let mesh = &schedule.mesh;
        let target = schedule.target;
        ensure!(
            mesh == self.mesh(),
            "the program was compiled for the mesh ({mesh}), not ({})",
            self.mesh()
        );
        ensure!(
            target == self.config().target,
            "the program was compiled for another target, {target:?}"
        );
        let kernels = self.backend().load(&compiled)?;
        let main = Planner::new(self, schedule).block(&schedule.main, None)?;
        let upload = |(array, data): &(ArrayId, Arc<HostArray>)| {
            Ok::<_, Error>((*array, self.upload(schedule.array(*array), data)?))
        };
        let constants = schedule.constants.iter().map(upload).try_collect()?;
        // A result that is passed back as an argument is then recognised by its address.
        let mut shared = FxHashMap::default();
        let mut share = |decl: ArrayDecl| {
            let entry = shared.entry(decl);
            entry
                .or_insert_with_key(|decl| Arc::new(decl.clone()))
                .clone()
        };
        let inputs = schedule.inputs().map(&mut share).collect();
        let outputs = schedule.outputs().map(share).collect();
        Ok(Loaded {
            runtime: self.clone(),
            compiled,
            kernels,
            main,
            constants,
            inputs,
            outputs,
        })
    }

    /// Refuses an argument that is not on this mesh.
    #[inline]
    pub fn check_argument(&self, position: usize, arg: &DeviceArray) -> Result<()> {
        if arg.runtime.is(self) {
            return Ok(());
        }
        ensure!(
            arg.runtime.shares_devices_with(self),
            "argument {position} is on other devices than the program"
        );
        let message = format!("argument {position} is on another mesh than the program");
        Err(Error::new(message).with_help("move it with `Compiler::transfer`"))
    }

    fn upload(&self, decl: &ArrayDecl, data: &HostArray) -> Result<Shards> {
        let mut array = self.allocate(Arc::new(decl.clone()))?;
        self.ranks()
            .iter()
            .try_for_each(|&rank| array.write(rank, &decl.ty.bounds(), data.bytes()))?;
        Ok(array.shards)
    }
}

impl Loaded {
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub fn schedule(&self) -> &Schedule {
        &self.compiled.schedule
    }

    /// How the program wants its arguments. One that is cut or laid out otherwise is first copied.
    pub fn inputs(&self) -> &[Arc<ArrayDecl>] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Arc<ArrayDecl>] {
        &self.outputs
    }

    /// An argument that has no clone gives up its memory. A GPU may still be at work when this
    /// returns. Collective.
    pub fn call(&self, args: impl IntoIterator<Item = DeviceArray>) -> Result<Vec<DeviceArray>> {
        self.run(args, &[], None)
    }

    /// As [`call`](Self::call), with the closures that the program's callbacks name.
    pub fn call_with(
        &self,
        args: impl IntoIterator<Item = DeviceArray>,
        closures: &[Closure],
    ) -> Result<Vec<DeviceArray>> {
        self.run(args, closures, None)
    }

    /// As [`call`](Self::call), with closures and perhaps an observer.
    pub fn run(
        &self,
        args: impl IntoIterator<Item = DeviceArray>,
        closures: &[Closure],
        observer: Option<&mut dyn Observer>,
    ) -> Result<Vec<DeviceArray>> {
        self.check_may_call()?;
        // The iterator may itself use the runtime, so it must be spent before the backend is
        // locked.
        let args: smallvec::SmallVec<[DeviceArray; 4]> = args.into_iter().collect();
        ensure!(
            args.len() == self.inputs.len(),
            "the program takes {} arguments, not {}",
            self.inputs.len(),
            args.len()
        );
        let mut backend = self.runtime.backend();
        backend.compute_with(self.schedule().subnormals);
        let mut values = Values::new();
        let mut claims = Claims::default();
        let is_whole = self.runtime.mesh().devices() == 1;
        for (position, arg) in args.into_iter().enumerate() {
            let mut shards = self.admit(position, arg, &mut *backend)?;
            if !self.inputs[position].layout.margins.is_none() {
                claims.add(&mut shards, is_whole, &mut *backend)?;
            }
            values.push(shards);
        }
        let results = Machine::new(self, closures, backend, observer).main(values)?;
        let array = |(shards, decl): (_, &Arc<_>)| self.runtime.array(Arc::clone(decl), shards);
        Ok(results.into_iter().zip(&self.outputs).map(array).collect())
    }

    /// Makes the copy that each call with this argument would otherwise make, and puts it in the
    /// argument's place.
    pub fn prepare(&self, position: usize, arg: &mut DeviceArray) -> Result<()> {
        let wanted = &self.inputs[position];
        if !Arc::ptr_eq(&arg.decl, wanted) {
            self.check_may_call()?;
            let backend = &mut *self.runtime.backend();
            arg.shards = self.admit(position, arg.clone(), backend)?;
            arg.runtime = self.runtime.clone();
            arg.decl = wanted.clone();
        }
        Ok(())
    }

    /// Refuses a collective call from a closure before any work is queued.
    fn check_may_call(&self) -> Result<()> {
        match self.runtime.world() {
            Some(_) => check_may_communicate(),
            None => Ok(()),
        }
    }

    fn admit(
        &self,
        position: usize,
        arg: DeviceArray,
        backend: &mut dyn Backend,
    ) -> Result<Shards> {
        let wanted = &self.inputs[position];
        self.runtime.check_argument(position, &arg)?;
        if Arc::ptr_eq(&arg.decl, wanted) || arg.decl.is_stored_as(wanted) {
            return Ok(arg.shards);
        }
        ensure!(
            arg.decl.ty == wanted.ty,
            "argument {position} is {}, not {}",
            arg.decl.ty,
            wanted.ty
        );
        let meshes = Meshes::within(&self.runtime);
        let plan = ExchangePlan::relayout(meshes, &arg.decl, wanted, backend.shares_memory());
        plan.copy(&self.runtime, backend, &arg.shards, wanted.layout.bytes())
    }
}
