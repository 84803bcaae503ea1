//! A server whose requests swap their own blocks of a paged KV cache to the host and back, all at once.
//!
//! The cache has a tensor for each layer. Each request leases its blocks, so no lock covers the memory.
#![forbid(unsafe_code)]

use cuferry::{BlockPool, Error, Ferry, Result, bf16};
use std::time::Instant;

const LAYERS: usize = 16;
/// The numbers in one layer's part of a block.
const PAGE: usize = 4096;
const REQUESTS: u32 = 16;
const BLOCKS_EACH: u32 = 4;
const TURNS: usize = 5;

#[derive(Clone)]
struct Server {
    ferry: Ferry,
    on_device: BlockPool<bf16>,
    on_host: BlockPool<bf16>,
}

impl Server {
    fn new(ferry: Ferry) -> Result<Self> {
        let blocks = (REQUESTS * BLOCKS_EACH) as usize;
        let layers = (0..LAYERS).map(|_| ferry.device(&[2 * blocks, PAGE])).collect::<Result<_>>()?;
        let (on_device, on_host) =
            (BlockPool::stacked(layers)?, BlockPool::new(ferry.pinned(&[blocks, LAYERS, PAGE])?)?);
        Ok(Self { ferry, on_device, on_host })
    }

    async fn serve(self, request: u32) -> Result<()> {
        // A real server has an allocator for these. The leases would refuse a block that it gave out twice.
        let blocks = |turn: usize| {
            let first = turn as u32 % 2 * BLOCKS_EACH;
            Vec::from_iter((first..first + BLOCKS_EACH).map(|block| block * REQUESTS + request))
        };
        let shape = [BLOCKS_EACH as usize, LAYERS, PAGE];
        let numbers =
            (0..shape.iter().product::<usize>() as u32).map(|i| bf16::from_bits((i % 9973 + request) as u16));
        let prompt = cuferry::Buffer::from(Vec::from_iter(numbers)).reshape(&shape)?;

        let owned = (prompt, self.on_device.lease(&blocks(0))?);
        let (prompt, mut device) =
            self.ferry.start(owned, |queue, (prompt, device)| queue.copy(&*prompt, device)).await?;
        for turn in 1..=TURNS {
            // While the request waits for its user, its blocks on the device are free for others.
            let owned = (device, self.on_host.lease(&blocks(0))?);
            let (_, host) =
                self.ferry.start(owned, |queue, (device, host)| queue.copy(&*device, host)).await?;
            tokio::task::yield_now().await;
            let owned = (host, self.on_device.lease(&blocks(turn))?);
            (_, device) = self.ferry.start(owned, |queue, (host, device)| queue.copy(&*host, device)).await?;
        }
        assert!(self.ferry.to_vec(&device)? == prompt.as_slice()?, "request {request} has lost its cache");
        assert!(matches!(self.on_device.lease(device.blocks()), Err(Error::Leased { .. })));
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (server, start) = (Server::new(Ferry::for_this_build()?)?, Instant::now());
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
    let tasks = Vec::from_iter((0..REQUESTS).map(|request| runtime.spawn(server.clone().serve(request))));
    for task in tasks {
        runtime.block_on(task)??;
    }
    let device = &server.ferry.info().name;
    println!("{REQUESTS} requests swapped out and in {TURNS} times in {:.1?} on {device}", start.elapsed());
    Ok(())
}
