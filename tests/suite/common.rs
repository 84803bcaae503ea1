use cuferry::harness::{Case, Entry, Lab, Row, Runner, fill_pattern};
use cuferry::{Config, Error, Ferry, Flag, Queue, Result, Route};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub const MIB: usize = 1 << 20;

pub trait TestResult {
    fn assert(self);
}

impl TestResult for () {
    fn assert(self) {}
}

impl TestResult for Result<()> {
    fn assert(self) {
        self.unwrap_or_else(|error| panic!("{error}"));
    }
}

/// One test's free would wait for another's waiting kernel, so GPU tests take turns.
pub fn on_the_gpu<R: TestResult>(test: fn(&Ferry) -> R) {
    static GPU: Mutex<()> = Mutex::new(());
    let _alone = GPU.lock().unwrap_or_else(PoisonError::into_inner);
    test(&Ferry::cuda(0).unwrap()).assert();
}

/// Runs `test` in a process of its own, which it may fork or whose CUDA context it may lose. `name` is the
/// test's, from its module on.
pub fn in_own_process(name: &str, ferry: &Ferry, test: impl FnOnce() -> Result<()>) {
    const MARK: &str = "CUFERRY_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return test().assert();
    }
    let name = format!("{name}::{}", if ferry.info().is_gpu { "cuda" } else { "cpu" });
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let output = again.args(["--exact", &name, "--test-threads=1"]).env(MARK, "1").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
}

/// The same back end with other settings.
pub fn reopen(ferry: &Ferry, config: Config) -> Ferry {
    if ferry.info().is_gpu { config.cuda(0).unwrap() } else { config.cpu() }
}

pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fill_pattern(&mut bytes, 0);
    bytes
}

/// Runs a case by every route, and checks every byte.
#[track_caller]
pub fn checked(ferry: &Ferry, case: Case) -> Row {
    let row = Runner::default().run(ferry, &Entry::from(case.clone()));
    assert!(row.is_right() && row.routes[0].crc32.is_some(), "{case:?}\n{row:?}");
    row
}

/// `None` if the route does not apply.
pub fn unless_refused(result: Result<Route>) -> Option<Result<()>> {
    (!matches!(result, Err(Error::Route { .. }))).then(|| result.map(drop))
}

/// A kernel that blocks its queue until it is opened. A call that wrongly waits for the queue outlasts the
/// kernel's deadline, which `open` notices.
pub struct Gate {
    lab: Lab,
    flag: Flag,
    deadline: Duration,
}

impl Gate {
    pub fn new(ferry: &Ferry) -> Result<Self> {
        let deadline = Duration::from_secs(if ferry.info().is_gpu { 5 } else { 20 });
        Ok(Self { lab: Lab::new(ferry)?, flag: ferry.flag()?, deadline })
    }

    pub fn close(&self, queue: &Queue<'_>) -> Result<()> {
        self.lab.hold(queue, &self.flag, self.deadline)
    }

    /// Also keeps every other kernel from starting, from the moment that this returns.
    pub fn close_device(&self, queue: &Queue<'_>) -> Result<()> {
        self.lab.occupy(queue, &self.flag, self.deadline, 1)?;
        assert!(!queue.is_done());
        std::thread::sleep(Duration::from_millis(20));
        Ok(())
    }

    /// A kernel that ends by itself.
    pub fn delay(&self, queue: &Queue<'_>) -> Result<()> {
        self.lab.hold(queue, &self.flag, Duration::from_millis(30))
    }

    #[track_caller]
    pub fn open(&self, queue: &Queue<'_>) {
        let waiting = !queue.is_done();
        self.release();
        assert!(waiting, "something waited for the blocked queue");
    }

    pub fn release(&self) {
        self.flag.raise(1);
    }
}

/// Waits for something that another thread does in its own time.
#[track_caller]
pub fn eventually(mut has_happened: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < Duration::from_secs(60), "it did not happen");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A number from the system's account of this process, such as `Threads` or `VmRSS`, which is in KiB.
pub fn process_status(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}
