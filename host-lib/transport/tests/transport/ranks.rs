// The doc tests include this file too, so it names everything by its full path.

/// Runs a job with a thread for each rank, across two switches.
pub(crate) fn on_ranks<F>(size: usize, rank: F)
where
    F: Fn(pioneer::communicator::Communicator) -> Result<(), pioneer::communicator::Error> + Sync,
{
    let shape: pioneer_fabric::Builtin = "ring:2".parse().unwrap();
    let topology = shape.build(Some(size.div_ceil(2))).unwrap();
    let config = pioneer_runtime::Config::new(topology);
    let folder = tempfile::TempDir::new().unwrap();
    let fabric = pioneer_runtime::Fabric::start(config, folder.path()).unwrap();
    let open = |host| pioneer::Endpoint::open_at(fabric.socket(), pioneer::HostId(host)).unwrap();
    let endpoints: Vec<_> = (0..size as u32).map(open).collect();
    std::thread::scope(|scope| {
        for endpoint in endpoints {
            let world = move || pioneer::communicator::Communicator::new(endpoint, size);
            scope.spawn(|| world().and_then(&rank).unwrap());
        }
    });
}
