//! What a host does, or how it was started, must not undo the sandbox.

use farjit::{Launch, Supervisor};
use farjit_executor::LocalSupervisor;
use farjit_protocol::{Denial, Error, Request, Sandbox};

use crate::support::{own_status, status_of};

#[test]
fn the_sandbox_is_in_force_before_memory_can_be_written() {
    for sandbox in [Some(Sandbox { denial: Denial::Stops, ..Sandbox::default() }), None] {
        let added = u64::from(sandbox.is_some());
        let executor = LocalSupervisor::spawn(Launch { sandbox, ..Launch::default() }).unwrap();
        let handshake = executor.handshake().unwrap();
        let write = || executor.write_memory(handshake.arenas.zero.start, b"data");
        executor.send(vec![Request::LookUp(["puts"].into_iter().collect())]).unwrap();
        assert_eq!(matches!(write(), Err(Error::Refused(_))), added == 1);
        executor.receive().unwrap();
        write().unwrap();
        assert_eq!(status_of(handshake.pid, "Seccomp_filters:"), own_status("Seccomp_filters:") + added);
        executor.ask(vec![Request::Serve]).unwrap();
    }
}
