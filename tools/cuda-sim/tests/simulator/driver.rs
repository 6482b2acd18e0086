//! Streams, events, graphs, memory and the configuration.

use std::os::unix::process::ExitStatusExt;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUevent, CUgraph, CUjit_option, CUmodule};

use crate::compile::ptx;
use crate::ffi::CUresult::*;
use crate::ffi::{Gpu, Status, cu, line, peek, poke, zeroed};
use crate::harness::{run_children, simulate, simulate_each};

/// Has a kernel that doubles a word.
fn doubler(gpu: &Gpu) -> CUmodule {
    gpu.load(&ptx(
        "ld.global.u32 %r0, [%out]; add.u32 %r0, %r0, %r0; st.global.u32 [%out], %r0;",
    ))
    .unwrap()
}

fn double(gpu: &Gpu, module: CUmodule, word: u64) {
    gpu.launch(module, "k", line(1, 1), &[word]).unwrap();
}

fn record(gpu: &Gpu) -> CUevent {
    let event = cu!(cuEventCreate(out, 0) => out).unwrap();
    cu!(cuEventRecord(event, gpu.stream)).unwrap();
    event
}

fn order(first: &Gpu, second: &Gpu) {
    cu!(cuStreamWaitEvent(second.stream, record(first), 0)).unwrap();
}

fn capture(gpu: &Gpu, body: impl FnOnce()) -> Status<CUgraph> {
    cu!(cuStreamBeginCapture_v2(
        gpu.stream,
        CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    ))
    .unwrap();
    body();
    cu!(cuStreamEndCapture(gpu.stream, out) => out)
}

fn replay(gpu: &Gpu, graph: CUgraph, times: usize) {
    let executable = cu!(cuGraphInstantiateWithFlags(out, graph, 0) => out).unwrap();
    cu!(cuGraphDestroy(graph))
        .and(cu!(cuGraphUpload(executable, gpu.stream)))
        .unwrap();
    (0..times).for_each(|_| cu!(cuGraphLaunch(executable, gpu.stream)).unwrap());
    cu!(cuGraphExecDestroy(executable)).unwrap();
}

#[test]
fn cudarcs_safe_interface_works_with_and_without_pools() {
    simulate_each(&[&[], &[("CUDA_SIM_POOLS", "0")]], |_| {
        let context = cudarc::driver::CudaContext::new(0).unwrap();
        let stream = context.new_stream().unwrap();
        let source = stream.clone_htod(&[1, 2, 3]).unwrap();
        let mut target = stream.alloc_zeros::<i32>(4).unwrap();
        stream.memcpy_dtod(&source, &mut target).unwrap();
        let values = stream.clone_dtoh(&target).unwrap();
        stream.synchronize().unwrap();
        assert_eq!(values, [1, 2, 3, 0]);
        drop((source, target));
        context.synchronize().and(context.check_err()).unwrap();
        let (free, total) = context.mem_get_info().unwrap();
        assert_eq!(free, total);
    });
}

#[test]
fn copies_wait_for_a_sync() {
    simulate(&[], || {
        let gpu = Gpu::open(0);
        let word = gpu.allocate(4);
        let pinned = cu!(cuMemHostAlloc(out, 8, 0) => out).unwrap();
        let sent = pinned as u64;
        let received = pinned as u64 + 4;
        cu!(cuMemcpyHtoDAsync_v2(word, pinned, 4, gpu.stream)).unwrap();
        cu!(cuMemcpyDtoHAsync_v2(received as _, word, 4, gpu.stream)).unwrap();
        let event = record(&gpu);
        poke(sent, 7);
        assert_eq!(
            (cu!(cuEventQuery(event)), peek(received)),
            (Err(CUDA_ERROR_NOT_READY), 0)
        );
        assert_eq!((cu!(cuEventQuery(event)), peek(received)), (Ok(()), 7));
    });
}

#[test]
fn streams_are_ordered_only_by_events() {
    simulate(&[], || {
        let producer = Gpu::open(0);
        let consumer = Gpu::open(0);
        let module = doubler(&producer);
        let word = producer.upload(&[1]);
        producer.synchronize().unwrap();
        double(&producer, module, word);
        assert_eq!(consumer.download::<i32>(word, 1), [1]);
        order(&producer, &consumer);
        double(&producer, module, word);
        assert_eq!(consumer.download::<i32>(word, 1), [2]);
        cu!(cuCtxSynchronize()).unwrap();
        assert_eq!(consumer.download::<i32>(word, 1), [4]);
    });
}

#[test]
fn the_legacy_stream_orders_only_with_blocking_streams() {
    simulate(&[], || {
        let own = Gpu::open(0);
        let legacy = Gpu {
            stream: std::ptr::null_mut(),
            ..own
        };
        let blocking = Gpu {
            stream: cu!(cuStreamCreate(out, 0) => out).unwrap(),
            ..own
        };
        let module = doubler(&own);
        let word = legacy.upload(&[1]);
        double(&own, module, word);
        double(&blocking, module, word);
        assert_eq!(legacy.download::<i32>(word, 1), [2]);
    });
}

#[test]
fn graphs_replay_and_expose_a_missing_edge() {
    let outcome = simulate(&[], || {
        let main = Gpu::open(0);
        let side = Gpu::open(0);
        let module = doubler(&main);
        let word = main.upload(&[1]);
        let copy = main.allocate(4);
        for (is_ordered, expected) in [(true, 8), (false, 32)] {
            let graph = capture(&main, || {
                order(&main, &side);
                double(&main, module, word);
                if is_ordered {
                    order(&main, &side);
                }
                cu!(cuMemcpyDtoDAsync_v2(copy, word, 4, side.stream)).unwrap();
                order(&side, &main);
            });
            replay(&main, graph.unwrap(), 3);
            assert_eq!(main.download::<i32>(copy, 1), [expected]);
        }
    });
    assert_eq!(
        Vec::from_iter(outcome.report.iter().map(|launch| &launch["graph"])),
        [true; 6]
    );
}

#[test]
fn a_graph_can_be_built_node_by_node() {
    simulate(&[], || {
        let gpu = Gpu::open(0);
        let module = doubler(&gpu);
        let mut word = gpu.upload(&[1]);
        let mut arguments = [(&raw mut word).cast()];
        let node = CUDA_KERNEL_NODE_PARAMS {
            func: cu!(cuModuleGetFunction(out, module, c"k".as_ptr()) => out).unwrap(),
            gridDimX: 1,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: 1,
            blockDimY: 1,
            blockDimZ: 1,
            kernelParams: arguments.as_mut_ptr(),
            ..zeroed()
        };
        let [graph, other] = [(); 2].map(|()| cu!(cuGraphCreate(out, 0) => out).unwrap());
        let first =
            cu!(cuGraphAddKernelNode(out, graph, std::ptr::null(), 0, &node) => out).unwrap();
        cu!(cuGraphAddKernelNode(out, graph, &first, 1, &node) => out).unwrap();
        assert_eq!(
            cu!(cuGraphAddKernelNode(out, other, &first, 1, &node) => out),
            Err(CUDA_ERROR_INVALID_VALUE)
        );
        replay(&gpu, graph, 2);
        assert_eq!(gpu.download::<i32>(word, 1), [16]);
    });
}

#[test]
fn mistakes_in_a_capture_fail_it() {
    simulate(&[], || {
        let main = Gpu::open(0);
        let side = Gpu::open(0);
        let module = doubler(&main);
        let word = main.upload(&[1]);
        let outside = record(&main);
        let mistakes: [&dyn Fn() -> Status; 4] = [
            &|| main.synchronize(),
            &|| cu!(cuCtxSynchronize()),
            &|| cu!(cuMemFree_v2(word)),
            &|| cu!(cuStreamWaitEvent(main.stream, outside, 0)),
        ];
        for mistake in mistakes {
            assert_eq!(
                capture(&main, || assert!(mistake().is_err())),
                Err(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
            );
        }
        let unjoined = capture(&main, || {
            order(&main, &side);
            double(&side, module, word);
        });
        assert_eq!(unjoined, Err(CUDA_ERROR_STREAM_CAPTURE_UNJOINED));
        assert_eq!(main.download::<i32>(word, 1), [1]);
    });
}

#[test]
fn uninitialised_bytes_move_on_the_device_but_not_to_the_host() {
    let outcomes = simulate_each(&[&[], &[("CUDA_SIM_HOST_ACCESS", "1")]], |_| {
        let gpu = Gpu::open(0);
        let half = gpu.allocate(16);
        let target = gpu.upload(&[0_u8; 16]);
        cu!(cuMemsetD8Async(half, 9, 8, gpu.stream))
            .and(cu!(cuMemcpyDtoDAsync_v2(target, half, 16, gpu.stream)))
            .unwrap();
        assert_eq!(gpu.download::<u8>(target, 8), [9; 8]);
        assert_eq!(
            gpu.try_download::<u8>(target, 17),
            Err(CUDA_ERROR_INVALID_VALUE)
        );
        assert_eq!(
            gpu.try_download::<u8>(target, 16),
            Err(CUDA_ERROR_ILLEGAL_ADDRESS)
        );
    });
    outcomes.iter().for_each(|outcome| {
        outcome.assert_says(&["byte 8 of a 16-byte allocation is uninitialised"])
    });
}

#[test]
fn work_that_outlives_its_memory_faults() {
    let outcome = simulate(&[], || {
        let gpu = Gpu::open(0);
        let word = gpu.upload(&[1]);
        gpu.synchronize().unwrap();
        double(&gpu, doubler(&gpu), word);
        cu!(cuMemFree_v2(word)).unwrap();
        assert_ne!(gpu.allocate(4), word);
        assert_eq!(gpu.synchronize(), Err(CUDA_ERROR_ILLEGAL_ADDRESS));
    });
    outcome.assert_says(&["in freed memory"]);
}

#[test]
fn the_host_cannot_touch_device_memory() {
    let outcomes = run_children(&[&[]], |_| poke(Gpu::open(0).allocate(4), 1));
    assert_eq!(outcomes[0].status.signal(), Some(libc::SIGSEGV));
}

#[test]
fn with_host_access_the_hosts_writes_count_as_initialising() {
    simulate(&[("CUDA_SIM_HOST_ACCESS", "1")], || {
        let gpu = Gpu::open(0);
        let word = gpu.allocate(4);
        poke(word, 21);
        double(&gpu, doubler(&gpu), word);
        assert_eq!(
            (peek(word), gpu.synchronize(), peek(word)),
            (21, Ok(()), 42)
        );
    });
}

#[test]
fn gpus_copy_to_each_other_but_need_peer_access_to_load() {
    let two = [("CUDA_SIM_GPUS", "2")];
    let outcomes = simulate_each(&[&two, &two], |enabled| {
        let first = Gpu::open(0);
        let foreign_module = doubler(&first);
        let remote = first.upload(&[5]);
        let second = Gpu::open(1);
        let local = second.allocate(4);
        order_across(&first, &second);
        cu!(cuMemcpyPeerAsync(
            local,
            second.context,
            remote,
            first.context,
            4,
            second.stream
        ))
        .unwrap();
        assert_eq!(second.download::<i32>(local, 1), [5]);
        assert_eq!(
            second.launch(foreign_module, "k", line(1, 1), &[local]),
            Err(CUDA_ERROR_INVALID_HANDLE)
        );
        if enabled == 1 {
            cu!(cuCtxEnablePeerAccess(first.context, 0)).unwrap();
        }
        double(&second, doubler(&second), remote);
        assert_eq!(
            second.try_download(remote, 1),
            [Err(CUDA_ERROR_ILLEGAL_ADDRESS), Ok(vec![10])][enabled]
        );
    });
    outcomes[0].assert_says(&["peer access is off"]);
}

/// An event must be made in the context of the stream that records it.
fn order_across(first: &Gpu, second: &Gpu) {
    cu!(cuCtxSetCurrent(first.context)).unwrap();
    order(first, second);
    cu!(cuCtxSetCurrent(second.context)).unwrap();
}

#[test]
fn variables_describe_the_machine() {
    let variables = [
        ("CUDA_SIM_GPUS", "3"),
        ("CUDA_SIM_MEMORY", "1K"),
        ("CUDA_SIM_DRIVER_VERSION", "11040"),
        ("CUDA_SIM_CAPABILITY", "86"),
        ("CUDA_SIM_POOLS", "0"),
        ("CUDA_SIM_PEERS", "0"),
    ];
    simulate(&variables, || {
        let gpu = Gpu::open(2);
        assert_eq!(cu!(cuDeviceGetCount(out) => out), Ok(3));
        assert_eq!(cu!(cuDriverGetVersion(out) => out), Ok(11040));
        assert_eq!(
            cu!(cuDeviceGet(out, 3) => out),
            Err(CUDA_ERROR_INVALID_DEVICE)
        );
        assert_eq!(
            cu!(cuDeviceGetAttribute(out, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0) => out),
            Ok(6)
        );
        assert_eq!(cu!(cuDeviceCanAccessPeer(out, 0, 1) => out), Ok(0));
        assert_eq!(
            cu!(cuMemAllocAsync(out, 8, gpu.stream) => out),
            Err(CUDA_ERROR_NOT_SUPPORTED)
        );
        assert_eq!(gpu.load(&ptx("")), Err(CUDA_ERROR_UNSUPPORTED_PTX_VERSION));
        gpu.allocate(1000);
        assert_eq!(
            cu!(cuMemAlloc_v2(out, 25) => out),
            Err(CUDA_ERROR_OUT_OF_MEMORY)
        );
    });
}

#[test]
fn no_gpus_or_a_bad_variable_fails_initialisation() {
    let outcomes = simulate_each(
        &[&[("CUDA_SIM_GPUS", "0")], &[("CUDA_SIM_MEMORY", "lots")]],
        |case| {
            assert_eq!(
                cu!(cuInit(0)),
                Err([CUDA_ERROR_NO_DEVICE, CUDA_ERROR_INVALID_VALUE][case])
            );
        },
    );
    outcomes[1].assert_says(&["CUDA_SIM_MEMORY cannot be \"lots\""]);
}

#[test]
fn a_failed_load_fills_the_log() {
    simulate(&[], || {
        Gpu::open(0);
        let mut log = [0xff_u8; 20];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), log.len() as _];
        let image = c"x".as_ptr().cast();
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        let module = cu!(cuModuleLoadDataEx(out, image, 2, options, values) => out);
        assert_eq!(
            (module, &log),
            (Err(CUDA_ERROR_INVALID_PTX), b"PTX line 1: expecte\0")
        );
    });
}
