//! A module of JAX's, compiled for some of the devices in some order. XLA's *partitions* are the
//! ranks of its mesh.

use std::sync::Arc;

use irc_ir::routine::Closure;
use irc_ir::{Error, Mesh, Module, Result, Sharding, SourceLoc, bail, ensure};
use irc_readers::stablehlo::{Entry, read_entry};
use irc_run::Profile;
use irc_runtime::comm::roll_call;
use irc_runtime::session::{Admission, Session};
use irc_runtime::{DeviceArray, Loaded, keep_subnormals};
use itertools::{Itertools, izip};
use smallvec::SmallVec;

use crate::buffer::Buffer;
use crate::callback::closures;
use crate::client::{Client, Devices, tell};
use crate::ffi::python::Source;
use crate::port::{Parts, Port};
use crate::proto::{BuildOptions, Permissions};
use crate::watch::Watch;

pub struct Executable {
    pub name: String,
    /// The device of each partition.
    pub assignment: Vec<usize>,
    /// Those in this process, in the same order.
    pub devices: Devices,
    pub params: Vec<Port>,
    pub results: Vec<Port>,
    pub loaded: Loaded,
    /// The processes of its mesh.
    session: Session,
    closures: Vec<Closure>,
    /// The parameters whose buffers it may take.
    donors: Vec<usize>,
    is_profiled: bool,
    admission: Admission,
}

/// The buffers that one device gives to a call.
pub type ArgumentList<'a> = &'a [&'a Buffer];

impl Executable {
    /// Collective on its devices.
    pub fn compile(client: &Client, source: Source, options: BuildOptions) -> Result<Self> {
        let _mode = keep_subnormals();
        let Source { name, text, module } = source;
        let assignment = match (options.devices.is_empty(), options.partitions) {
            (false, _) => options.devices,
            (true, 1) => vec![client.local_devices.owned[0].id],
            (true, count) => (0..count).collect(),
        };
        let mut entry = read_entry(&name, &text)?;
        entry.module.mesh = spanning(&entry.module.mesh, assignment.len())?;
        bind_ports(
            &mut entry,
            &options.inferred_params,
            &options.inferred_results,
        );

        let mesh = entry.module.mesh.clone();
        let runtime = client.runtime.with_devices(mesh, &assignment)?;
        let session = client.session.on(&runtime);
        if let Some(world) = session.world() {
            roll_call(world, &format!("compiles {name}"), &SourceLoc::default())?;
        }
        let mut warnings = Vec::new();
        let target = runtime.config().target;
        let driver = &client.options.driver;
        let compiled = driver.compile(&entry.module, target, session.world(), &mut warnings)?;
        for warning in warnings {
            session.warn(Error::new(warning.message).at(&warning.loc));
        }
        if client.options.explained.includes(&name) && session.is_root() {
            let Module {
                inputs, outputs, ..
            } = &entry.module;
            let report = irc_run::explain(inputs, outputs, &compiled.schedule);
            tell(format_args!("{name}: {report}"));
        }
        let loaded = session.agree(runtime.load(Arc::new(compiled)))?;

        let graph = &entry.module.graph;
        let ports = |values: &[_], declared: &[_], decls: &[_]| {
            let port = |(&value, declared, own)| {
                Port::new(&runtime, &assignment, graph.ty(value), declared, own)
            };
            izip!(values, declared, decls).map(port).try_collect()
        };
        let local = runtime
            .ranks()
            .iter()
            .map(|rank| client.device(assignment[rank.0]).cloned());
        Ok(Self {
            params: ports(graph.params(), &entry.params, loaded.inputs())?,
            results: ports(graph.results(), &entry.results, loaded.outputs())?,
            devices: local.try_collect()?,
            closures: closures(graph, module),
            donors: entry.donated.iter().positions(|&donated| donated).collect(),
            is_profiled: client.options.profiled.includes(&name),
            admission: Admission::new(name.clone(), client.options.checks_ranks),
            name,
            assignment,
            loaded,
            session,
        })
    }

    /// Takes a list of arguments for each of this process's devices, and gives each result's
    /// buffers. `kept` are the positions of arguments that must not be donated. Collective.
    pub fn execute(&self, lists: &[ArgumentList], kept: &[i64]) -> Result<Vec<Parts>> {
        self.check_arguments(lists)?;
        self.admission
            .admit(&self.session, &self.loaded, SourceLoc::default)?;
        let args = self.join_arguments(lists)?;
        self.donate(lists, kept)?;

        let mut watch = Watch::default();
        let profile = || Profile::new(&self.session, self.loaded.schedule(), false);
        watch.profile = self.is_profiled.then(profile);
        let results = self.loaded.run(args, &self.closures, Some(&mut watch))?;
        if let Some(profile) = watch.profile {
            let table = profile.table(&self.session);
            if self.session.is_root() {
                tell(format_args!("{}:{table}", self.name));
            }
        }
        izip!(&self.results, results)
            .map(|(port, array)| port.split(array))
            .collect()
    }

    fn check_arguments(&self, lists: &[ArgumentList]) -> Result<()> {
        let name = &self.name;
        let devices = &self.devices.owned;
        ensure!(
            lists.len() == devices.len(),
            "{name} runs on {} devices of this process, not {}",
            devices.len(),
            lists.len()
        );
        for (&list, device) in izip!(lists, devices) {
            ensure!(
                list.len() == self.params.len(),
                "{name} takes {} arguments, not {}",
                self.params.len(),
                list.len()
            );
            for (position, (buffer, port)) in izip!(list, &self.params).enumerate() {
                ensure!(
                    buffer.ty == port.shard_type && buffer.device.id == device.id,
                    "argument {position} of {name} is {} on device {}, not {} on device {}",
                    buffer.ty,
                    buffer.device.id,
                    port.shard_type,
                    device.id
                );
            }
        }
        Ok(())
    }

    fn join_arguments(&self, lists: &[ArgumentList]) -> Result<SmallVec<[DeviceArray; 4]>> {
        let runtime = self.loaded.runtime();
        let mut args = SmallVec::new();
        for (position, (port, own)) in izip!(&self.params, self.loaded.inputs()).enumerate() {
            let contents = lists.iter().map(|list| list[position].contents());
            let parts: Parts = contents.try_collect()?;
            let keep = |device: usize, copy| lists[device][position].prefer(copy);
            args.push(port.join(&parts, runtime, own, keep)?);
        }
        Ok(args)
    }

    /// Leaves the call as the only holder of the donated buffers, so that it may overwrite them.
    fn donate(&self, lists: &[ArgumentList], kept: &[i64]) -> Result<()> {
        let donors = self
            .donors
            .iter()
            .filter(|&&position| !kept.contains(&(position as i64)));
        for (&list, &position) in lists.iter().cartesian_product(donors.clone()) {
            let mut uses = list
                .iter()
                .positions(|&other| std::ptr::eq(other, list[position]));
            if let Some(other) = uses.find(|&other| other != position) {
                bail!("argument {position} is donated, but is also passed as argument {other}");
            }
        }
        for (&list, &position) in lists.iter().cartesian_product(donors) {
            list[position].delete();
        }
        Ok(())
    }
}

/// A module with no mesh of its own is repeated on every device.
fn spanning(mesh: &Mesh, devices: usize) -> Result<Mesh> {
    match mesh.devices() {
        count if count == devices => Ok(mesh.clone()),
        1 => {
            let axes = mesh.axes().map(|axis| (mesh.name(axis), 1));
            Mesh::new(axes.chain([("(replicas)", devices as i64)]))
        }
        _ => bail!("a program for the mesh ({mesh}) cannot run on {devices} devices"),
    }
}

/// Replicates each port that has no sharding and may not be given one.
fn bind_ports(entry: &mut Entry, params: &Permissions, results: &Permissions) {
    let graph = &mut entry.module.graph;
    for (position, port) in entry.params.iter_mut().enumerate() {
        let sharding = &mut port.sharding;
        if sharding.is_none() && !params.allows(position) {
            let param = graph.params()[position];
            *sharding = Some(Sharding::replicated(graph.ty(param).ndim()));
            graph.set_sharding(param, sharding.clone());
        }
    }
    for (position, port) in entry.results.iter_mut().enumerate() {
        let sharding = &mut port.sharding;
        if sharding.is_none() && !results.allows(position) {
            *sharding = Some(Sharding::replicated(
                graph.ty(graph.results()[position]).ndim(),
            ));
        }
    }
}
