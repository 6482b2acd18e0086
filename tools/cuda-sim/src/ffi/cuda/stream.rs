//! Streams, events and captures.

use std::ffi::{c_int, c_uint};

use crate::driver::{Handle, StreamHandle};
use crate::ffi::{Out, put};

const NON_BLOCKING: c_uint = 1;
const DISABLE_TIMING: c_uint = 2;
const RELAXED_CAPTURE: u32 = 2;

export! { driver;
    fn cuStreamCreate(out: Out<Handle>, flags: c_uint) {
        put(out, driver.create_stream(flags & NON_BLOCKING == 0)?)
    }

    fn cuStreamCreateWithPriority(out: Out<Handle>, flags: c_uint, _priority: c_int) {
        put(out, driver.create_stream(flags & NON_BLOCKING == 0)?)
    }

    fn cuCtxGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        driver.current_device()?;
        put(least, 0).and(put(greatest, -5))
    }

    fn cuStreamDestroy_v2(stream: Handle) {
        driver.destroy_stream(stream)
    }

    fn cuStreamSynchronize(stream: StreamHandle) {
        driver.synchronize_stream(stream)
    }

    fn cuStreamWaitEvent(stream: StreamHandle, event: Handle, _flags: c_uint) {
        driver.wait_for_event(stream, event)
    }

    fn cuEventCreate(out: Out<Handle>, flags: c_uint) {
        put(out, driver.create_event(flags & DISABLE_TIMING == 0)?)
    }

    fn cuEventDestroy_v2(event: Handle) {
        driver.destroy_event(event)
    }

    fn cuEventRecord(event: Handle, stream: StreamHandle) {
        driver.record_event(event, stream)
    }

    fn cuEventSynchronize(event: Handle) {
        driver.synchronize_event(event)
    }

    fn cuEventQuery(event: Handle) {
        driver.query_event(event)
    }

    fn cuEventElapsedTime(out: Out<f32>, start: Handle, end: Handle) {
        put(out, driver.elapsed_milliseconds(start, end)?)
    }

    fn cuStreamBeginCapture_v2(stream: StreamHandle, mode: u32) {
        driver.begin_capture(stream, mode == RELAXED_CAPTURE)
    }

    fn cuStreamEndCapture(stream: StreamHandle, out: Out<Handle>) {
        let graph = driver.end_capture(stream);
        put(out, *graph.as_ref().unwrap_or(&Handle(0))).and(graph.map(drop))
    }

    fn cuStreamIsCapturing(stream: StreamHandle, out: Out<u32>) {
        put(out, driver.capture_status(stream)?)
    }
}
