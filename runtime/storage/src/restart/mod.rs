//! A folder from which a job goes on, on any mesh.
//!
//! ```text
//! restart.json                  which state is whole, and what it is of
//! irc-state-CALLS/arrays.zarr   the outputs of that call, with a checksum in each chunk
//! irc-state-CALLS/program       the program's text
//! ```
//!
//! A new state is written beside the old one. Replacing `restart.json` is the one step that makes
//! it the restart, for all arrays and processes. Only then is the old one removed.

mod identity;

use std::path::{Path, PathBuf};

use irc_ir::{Error, Rank, Result, ensure};
use irc_runtime::comm::share;
use irc_runtime::session::Session;
use irc_runtime::{DeviceArray, Runtime, file_error};
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

pub use self::identity::{Identity, Source};
use crate::durability::Outlasts::PowerLoss;
use crate::lock::Lock;
use crate::zarr::{self, Encoding};
use crate::{Field, files};

const VERSION: u32 = 1;
const MANIFEST: &str = "restart.json";
const STATE: &str = "irc-state-";
const ARRAYS: &str = "arrays.zarr";
const PROGRAM: &str = "program";

/// `restart.json`. A field may be added, with a default, but never removed or given another meaning.
#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    calls: u64,
    run: String,
    program: String,
    /// There are none, not even an empty list, for a program that has no text.
    sizes: Option<Vec<(String, i64)>>,
    /// Each one's name and type.
    arrays: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    carries: Option<Vec<String>>,
}

/// All that a later version is sure to have.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// How far a job has come, over all its starts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Position {
    /// Tells the job from all others. Its series has it too.
    pub run: String,
    pub done: u64,
}

pub struct Restarts {
    session: Session,
    folder: PathBuf,
    identity: Identity,
    fields: Vec<Field>,
    /// The root's.
    _lock: Option<Lock>,
}

impl Restarts {
    /// Collective.
    pub fn open(
        session: &Session,
        folder: &Path,
        identity: Identity,
        fields: &[Field],
    ) -> Result<Self> {
        fields
            .iter()
            .try_for_each(|field| zarr::check_name(&field.name))?;
        let mut lock = None;
        session.on_root(|| {
            let subject = format_args!("the restarts in {}", folder.display());
            lock = Some(Lock::take(folder.join(".lock"), subject)?);
            Ok(())
        })?;
        files::check_shared(session, folder)?;
        Ok(Self {
            session: session.clone(),
            folder: folder.to_owned(),
            identity,
            fields: fields.to_vec(),
            _lock: lock,
        })
    }

    /// That of the restart, if there is one. Collective.
    pub fn find(&self) -> Result<Option<Position>> {
        share(self.session.world(), Rank(0), || {
            let path = self.folder.join(MANIFEST);
            let Some(bytes) = files::read(&path)? else {
                // It is half-written, or else `restart.json` has been lost.
                let keep = |(_, state): (_, PathBuf)| {
                    files::set_aside(&self.session, &state, "has no restart.json")
                };
                return self.states()?.into_iter().try_for_each(keep).map(|()| None);
            };
            let manifest = parse(&path, &bytes).map_err(|error| error.context(path.display()))?;
            self.check_identity(&manifest)?;
            Ok(Some(Position {
                run: manifest.run,
                done: manifest.calls,
            }))
        })
    }

    fn check_identity(&self, manifest: &Manifest) -> Result<()> {
        let state = self.state(manifest.calls);
        let source = |sizes: &Vec<_>| {
            let path = state.join(PROGRAM);
            Ok::<_, Error>(Source {
                text: std::fs::read(&path).map_err(file_error("read", &path))?,
                sizes: sizes.clone(),
            })
        };
        let earlier = Identity {
            name: manifest.program.clone(),
            source: manifest.sizes.as_ref().map(source).transpose()?,
            carries: manifest.carries.clone(),
        };
        let describe = |arrays: &[(String, String)]| {
            let entries = arrays.iter().map(|(name, ty)| format!("{name}: {ty}"));
            entries.format(", ").to_string()
        };
        let (theirs, ours) = (earlier.describe(), self.identity.describe());
        let difference = if manifest.arrays != self.arrays() {
            let arrays = [&manifest.arrays, &self.arrays()].map(|arrays| describe(arrays));
            format!("{theirs} ({}), not of {ours} ({})", arrays[0], arrays[1])
        } else if self.identity.is_same_as(&earlier) {
            return self.identity.check_carries(&earlier);
        } else if theirs == ours {
            format!("{theirs} as it was before it was changed")
        } else {
            format!("{theirs}, not of {ours}")
        };
        let folder = self.folder.display();
        let error = Error::new(format!(
            "{folder} holds a restart of another program: {difference}"
        ));
        Err(error.with_help(format!(
            "choose another directory; to start from its arrays, give -i INPUT={}",
            state.join(ARRAYS).join("OUTPUT").display()
        )))
    }

    /// The arrays of the restart that was [found](Self::find). Collective.
    pub fn load(&self, runtime: &Runtime, calls: u64) -> Result<Vec<DeviceArray>> {
        let group = self.state(calls).join(ARRAYS);
        let load = |field: &Field| {
            let mut array = runtime.allocate(field.decl.clone())?;
            let reader = zarr::Reader::open(&group.join(&field.name), None)?.needing_every_chunk();
            // The types are known to be the same, but `bf16` is stored as `f32`.
            reader.read_into(&mut array, true).map(|()| array)
        };
        let arrays: Result<Vec<_>> = self.fields.iter().map(load).collect();
        let resumed = self.session.agree(arrays);
        resumed.map_err(|error| error.context("cannot resume from the restart"))
    }

    /// Replaces the restart with a later one. A failure leaves the earlier one. Collective.
    pub fn save(
        &self,
        position: &Position,
        arrays: &[DeviceArray],
        compresses: bool,
    ) -> Result<()> {
        let calls = position.done;
        let state = self.state(calls);
        let written = self.write_state(&state, arrays, compresses);
        let committed = written.and_then(|()| self.session.on_root(|| self.commit(position)));
        if let Err(error) = committed {
            // On a full disk, the room is worth more than a second complaint.
            let _ = self.session.on_root(|| files::remove_folder(&state));
            return Err(error.context(format_args!("the restart of call {calls}")));
        }
        self.session.on_root(|| {
            PowerLoss.sync_folder(&self.folder)?;
            self.remove_states_but(calls)
        })
    }

    /// Removes what jobs that were killed have left, and the states that have been replaced.
    pub fn remove_states_but(&self, calls: u64) -> Result<()> {
        let mut others = self.states()?.into_iter().filter(|&(own, _)| own != calls);
        others.try_for_each(|(_, state)| files::remove_folder(&state))
    }

    /// Each one's calls, and its folder.
    fn states(&self) -> Result<Vec<(u64, PathBuf)>> {
        let state = |entry: PathBuf| {
            let calls = entry.file_name()?.to_str()?.strip_prefix(STATE)?;
            Some((calls.parse().ok()?, entry))
        };
        Ok(files::entries(&self.folder)?
            .into_iter()
            .filter_map(state)
            .collect())
    }

    fn write_state(&self, state: &Path, arrays: &[DeviceArray], compresses: bool) -> Result<()> {
        let names = self.fields.iter().map(|field| field.name.as_str());
        let encoding = Encoding {
            compresses,
            has_checksums: true,
        };
        let named = izip!(names, arrays).collect_vec();
        zarr::write_group(&self.session, &state.join(ARRAYS), &named, encoding)?;
        self.session.on_root(|| {
            if let Some(source) = &self.identity.source {
                PowerLoss.write(&state.join(PROGRAM), &source.text)?;
            }
            PowerLoss.sync_folders(state)?;
            PowerLoss.sync_folder(&self.folder)
        })
    }

    fn commit(&self, position: &Position) -> Result<()> {
        let manifest = Manifest {
            version: VERSION,
            calls: position.done,
            run: position.run.clone(),
            program: self.identity.name.clone(),
            sizes: self.identity.source.as_ref().map(|it| it.sizes.clone()),
            arrays: self.arrays(),
            // Until a second call, nothing has been carried.
            carries: self.identity.carries.clone().filter(|_| position.done > 1),
        };
        let text = serde_json::to_string(&manifest).expect("a manifest is plain data");
        PowerLoss.replace(&self.folder.join(MANIFEST), (text + "\n").as_bytes())
    }

    fn state(&self, calls: u64) -> PathBuf {
        self.folder.join(format!("{STATE}{calls}"))
    }

    fn arrays(&self) -> Vec<(String, String)> {
        let entry = |field: &Field| (field.name.clone(), field.decl.ty.to_string());
        self.fields.iter().map(entry).collect()
    }
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Manifest> {
    let text = irc_readers::decode_text(&path.to_string_lossy(), bytes)?;
    let damaged = |cause| Error::new(format!("it is damaged: {cause}"));
    let Versioned { version } = serde_json::from_str(&text).map_err(damaged)?;
    ensure!(
        version == VERSION,
        Unsupported: "it is from a newer irc: its format is version {version}, not {VERSION}"
    );
    serde_json::from_str(&text).map_err(damaged)
}
