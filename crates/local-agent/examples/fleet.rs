//! Load test of one server with many agents. It verifies the returned codes, and measures
//! throughput, server memory and single-image latency during training. `benches/fleet` runs it.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use clap::Parser;
use local_agent::signals::{Image, discover_inputs};
use local_agent::{
    Agent, Codes, EncodeOptions, Input, JobState, Key, LearnOptions, Model, Remote,
    load_sample_image,
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Parser)]
struct LoadTestArguments {
    /// Directory of images to encode
    image_directory: PathBuf,
    /// URL of the server
    #[arg(long)]
    server: String,
    /// Process ID of the server, whose resident memory is sampled
    #[arg(long)]
    pid: u32,
    /// Directory that `edge-server init --output` wrote
    #[arg(long)]
    credentials: PathBuf,
    /// Number of concurrent agents
    #[arg(long = "agents", default_value_t = 64)]
    agent_count: usize,
    /// Duration of the concurrent phase, in seconds
    #[arg(long)]
    seconds: f64,
}

/// One agent's encode input: an image, a model with its own key, and the expected codes from the
/// embedded server.
struct EncodeWorkload {
    model: Model,
    image: [Input<'static>; 1],
    expected_codes: Codes<f32>,
}

impl EncodeWorkload {
    fn new(image: Image, embedded_agent: &Agent) -> Result<Self> {
        let image = [Input::from_image(image)];
        let mut options = LearnOptions::default();
        options.settings.iterations = 1;
        let model = embedded_agent.learn(&Key::generate()?, &image, &options)?;
        let expected_codes = embedded_agent.codes(&model, &image, &EncodeOptions::default())?;
        Ok(Self { model, image, expected_codes })
    }

    fn verify_codes(&self, agent: &Agent) -> Result<bool> {
        Ok(agent.codes(&self.model, &self.image, &EncodeOptions::default())? == self.expected_codes)
    }
}

#[derive(Default)]
struct LoadCounters {
    call_count: AtomicUsize,
    signal_count: AtomicUsize,
    mismatch_count: AtomicUsize,
}

/// Runs `agents` concurrently for `duration`, and returns signals per second. Each agent cycles
/// through `workloads` from its own offset, so the workload mix is independent of the agent count.
fn measure_throughput(
    agents: &[Agent],
    workloads: &[EncodeWorkload],
    duration: Duration,
    counters: &LoadCounters,
) -> Result<f64> {
    let start = Instant::now();
    let initial_count = counters.signal_count.load(Relaxed);
    let run_agent = |(offset, agent): (usize, &Agent)| -> Result<()> {
        for workload in
            workloads.iter().cycle().skip(offset).take_while(|_| start.elapsed() < duration)
        {
            counters.mismatch_count.fetch_add(usize::from(!workload.verify_codes(agent)?), Relaxed);
            counters.signal_count.fetch_add(workload.expected_codes.len(), Relaxed);
            counters.call_count.fetch_add(1, Relaxed);
        }
        Ok(())
    };
    scope(|scope| {
        let threads: Vec<_> =
            agents.iter().enumerate().map(|agent| scope.spawn(move || run_agent(agent))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("an agent thread panicked"))
    })?;
    Ok((counters.signal_count.load(Relaxed) - initial_count) as f64 / start.elapsed().as_secs_f64())
}

/// Returns the peak resident memory of process `pid`, in MiB, in each fifth of `duration`.
fn sample_peak_memory(pid: u32, duration: Duration) -> Result<Vec<u64>> {
    let peak = |_| {
        let start = Instant::now();
        let mut peak = 0;
        while start.elapsed() < duration / 5 {
            let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
            let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
            let kib =
                resident.ok_or("the server process has exited")?.trim_end_matches("kB").trim();
            peak = peak.max(kib.parse::<u64>()? / 1024);
            sleep(Duration::from_millis(100));
        }
        Ok(peak)
    };
    (0..5).map(peak).collect()
}

/// Formats the median and 99th percentile latency of `call_count` encode calls. Each call opens a
/// new connection and encodes `workload.image` to the bytes of a codes file.
fn measure_latency(
    remote: &Remote,
    workload: &EncodeWorkload,
    call_count: usize,
) -> Result<String> {
    let time_call = |_| {
        // The delay lets a concurrent training job start computing between the encode calls.
        sleep(Duration::from_millis(10));
        let start = Instant::now();
        let agent = Agent::connect(remote)?;
        agent.encode_bytes(&workload.model, &workload.image, &EncodeOptions::default())?;
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    };
    let mut latencies = (0..call_count).map(time_call).collect::<Result<Vec<_>>>()?;
    latencies.sort_by(f64::total_cmp);
    let get_percentile = |percent: usize| latencies[(call_count * percent).div_ceil(100) - 1];
    Ok(format!("{:.1} ms, {:.1} ms", get_percentile(50), get_percentile(99)))
}

fn main() -> Result<()> {
    let LoadTestArguments { image_directory, server, pid, credentials, agent_count, seconds } =
        Parser::parse();
    let remote = Remote {
        token: Some(fs::read_to_string(credentials.join("token"))?.into()),
        ca: Some(fs::read(credentials.join("ca.pem"))?),
        ..Remote::new(server)
    };
    let inputs = discover_inputs(&[image_directory])?.inputs;
    let embedded_agent = Agent::embedded()?;
    let workloads = (inputs.iter().filter_map(Input::path).cycle().take(agent_count))
        .map(|path| EncodeWorkload::new(Image::open(path)?, &embedded_agent))
        .collect::<Result<Vec<_>>>()?;
    let agents =
        (0..agent_count).map(|_| Ok(Agent::connect(&remote)?)).collect::<Result<Vec<_>>>()?;

    let duration = Duration::from_secs_f64(seconds);
    let counters = LoadCounters::default();
    let single_throughput = measure_throughput(&agents[..1], &workloads, duration / 10, &counters)?;
    let (total_throughput, memory) = scope(|scope| {
        let memory = scope.spawn(|| sample_peak_memory(pid, duration));
        (
            measure_throughput(&agents, &workloads, duration, &counters),
            memory.join().expect("the memory sampler panicked"),
        )
    });
    let total_throughput = total_throughput?;
    let memory = memory?;

    let sample_workload = EncodeWorkload::new(load_sample_image()?, &embedded_agent)?;
    let call_count = 100.max(3 * seconds as usize);
    let idle_latency = measure_latency(&remote, &sample_workload, call_count)?;
    let mut long_job_options = LearnOptions::default();
    long_job_options.settings.iterations = shared::protocol::MAX_ITERATIONS;
    let job = agents[0].submit_job(&Key::generate()?, &inputs, &long_job_options)?;
    let training_latency = measure_latency(&remote, &sample_workload, call_count)?;
    if agents[0].list_jobs()?.last().is_none_or(|job| job.state != JobState::Running) {
        return Err("the training job ended before the latency measurement".into());
    }
    agents[0].delete_job(&job)?;

    let mismatch_count = counters.mismatch_count.into_inner();
    let percentage = 100.0 * total_throughput / single_throughput;
    println!("| Measure | Result |\n|---|---|");
    println!("| One agent | {single_throughput:.0} patches/s |");
    println!(
        "| {agent_count} agents for {seconds} s | {total_throughput:.0} patches/s, \
         {percentage:.0} % of one |"
    );
    println!("| Wrong replies | {mismatch_count} in {} calls |", counters.call_count.into_inner());
    println!("| The server's peak memory in each fifth of the run | {memory:?} MiB |");
    println!("| A 512×512 image, server idle: median, p99 of {call_count} | {idle_latency} |");
    println!("| The same while a job trains | {training_latency} |");
    if mismatch_count == 0 {
        Ok(())
    } else {
        Err(format!("{mismatch_count} replies had incorrect codes").into())
    }
}
