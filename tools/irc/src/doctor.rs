//! What `irc doctor` looks for beyond what `irc-run doctor` does.

use irc::codegen::cuda;
use irc_run::doctor::{Finding, runtime_findings};

use crate::cache;

pub fn findings() -> Vec<Finding> {
    let usable_cache =
        cache::find().and_then(|cache| cache.prepare().and_then(|()| cache::describe(&cache)));
    let mut findings = runtime_findings();
    let libdevice = cuda::find_libdevice().map(|path| path.display().to_string());
    findings.extend([
        Finding::optional("libdevice", libdevice),
        Finding::optional("cache", usable_cache),
    ]);
    findings
}
