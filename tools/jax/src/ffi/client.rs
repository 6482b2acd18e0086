//! The functions of the plug-in, its client, and its devices with their memories.

use std::ffi::c_int;
use std::sync::LazyLock;
use std::{ptr, slice};

use irc_ir::{Error, Result, ensure};

use super::abi::{
    Attribute, CountFirst, CreateClient, DefaultAssignment, Handle, Header, INTEGER, INTEGER_LIST,
    Leased, Lent, Lookup, PluginAttributes, Query,
};
use crate::client::{Client, Device};

pub fn plugin_attributes(args: &mut PluginAttributes) -> Result<()> {
    // jaxlib writes the lower of this version and its own, and it is also the one that reads it.
    static NEWEST: [i64; 3] = [99, 0, 0];
    static ATTRIBUTES: LazyLock<[Attribute; 1]> = LazyLock::new(|| {
        [Attribute {
            header: Header::of::<Attribute>(),
            name: Lent::new(b"stablehlo_current_version"),
            kind: INTEGER_LIST,
            value: NEWEST.as_ptr().expose_provenance() as i64,
            len: NEWEST.len(),
        }]
    });
    args.attributes.write(Lent::new(&*ATTRIBUTES));
    Ok(())
}

pub fn create(args: &mut CreateClient) -> Result<()> {
    let mut options = args.options.get().iter();
    let devices = options.find(|option| option.name.get() == b"devices" && option.kind == INTEGER);
    let client = Client::open(devices.map(|option| option.value as usize))?;
    super::sigint::listen();
    args.client.write(Box::new(client));
    Ok(())
}

pub fn platform_name(args: &mut Query<Client, Lent<u8>>) -> Result<()> {
    args.answer(Lent::new(b"irc"))
}

pub fn platform_version(args: &mut Query<Client, Lent<u8>>) -> Result<()> {
    args.answer(Lent::new(
        concat!("irc ", env!("CARGO_PKG_VERSION")).as_bytes(),
    ))
}

pub fn process_index(args: &mut Query<Client, c_int>) -> Result<()> {
    args.answer(args.handle.session.rank().0 as c_int)
}

pub fn devices(args: &mut Query<Client, Lent<Handle<Device>>>) -> Result<()> {
    args.answer(Lent::new(&args.handle.devices.handles))
}

pub fn local_devices(args: &mut Query<Client, Lent<Handle<Device>>>) -> Result<()> {
    args.answer(Lent::new(&args.handle.local_devices.handles))
}

pub fn lookup_device(args: &mut Lookup<Client, c_int, Handle<Device>>) -> Result<()> {
    args.answer
        .write(args.handle.device(args.key as usize)?.handle);
    Ok(())
}

pub fn lookup_local_device(args: &mut Lookup<Client, c_int, Handle<Device>>) -> Result<()> {
    let found = args.handle.local_devices.handles.get(args.key as usize);
    let missing = || Error::new(format!("this process has no device {}", args.key));
    args.answer.write(*found.ok_or_else(missing)?);
    Ok(())
}

pub fn default_assignment(args: &mut DefaultAssignment) -> Result<()> {
    let wanted = args.replicas as usize * args.partitions as usize;
    let open = args.client.devices.owned.len();
    ensure!(
        wanted <= open.min(args.capacity),
        "{wanted} devices are wanted, and {open} are open"
    );
    for id in 0..wanted {
        // SAFETY: the array has room for `capacity` numbers.
        unsafe { args.devices.wrapping_add(id).write(id as c_int) };
    }
    Ok(())
}

pub fn device_id(args: &mut Query<Device, c_int>) -> Result<()> {
    args.answer(args.handle.id as c_int)
}

pub fn device_process(args: &mut Query<Device, c_int>) -> Result<()> {
    args.answer(args.handle.process as c_int)
}

/// Its position among the devices of its process.
pub fn hardware_id(args: &mut Query<Device, c_int>) -> Result<()> {
    args.answer((args.handle.id - args.handle.process) as c_int)
}

pub fn device_kind(args: &mut Query<Device, Lent<u8>>) -> Result<()> {
    args.answer(Lent::new(args.handle.kind.as_bytes()))
}

pub fn device_name(args: &mut Query<Device, Lent<u8>>) -> Result<()> {
    args.answer(Lent::new(args.handle.name.as_bytes()))
}

pub fn is_addressable(args: &mut Query<Device, bool>) -> Result<()> {
    args.answer(args.handle.is_local())
}

pub fn description_attributes(args: &mut Query<Device, CountFirst<Attribute>>) -> Result<()> {
    let start = Handle::new(ptr::null());
    args.answer(CountFirst { len: 0, start })
}

pub fn device_attributes(args: &mut Query<Device, Leased<Attribute>>) -> Result<()> {
    args.answer(Leased::new(&[]))
}

/// A device's description, or its memory.
pub fn itself(args: &mut Query<Device, Handle<Device>>) -> Result<()> {
    args.answer(args.handle.handle)
}

/// A device's memories, or a memory's devices.
pub fn only_itself(args: &mut Query<Device, Lent<Handle<Device>>>) -> Result<()> {
    args.answer(Lent::new(slice::from_ref(&args.handle.handle)))
}

pub fn memory_kind(args: &mut Query<Device, Lent<u8>>) -> Result<()> {
    args.answer(Lent::new(b"device"))
}

pub fn memory_kind_id(args: &mut Query<Device, c_int>) -> Result<()> {
    args.answer(0)
}
