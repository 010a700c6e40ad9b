//! A run's timeline in the JSON Trace Event Format, which Perfetto and chrome://tracing open.

use std::fmt::{self, Display};
use std::io::{self, Write};

use pioneer_fabric::Progress;
use pioneer_trace::{Operation, Span};

use crate::run::Run;

/// Less computing than this between two calls, in nanoseconds, is the MPI's own and is left out.
const LEAST_COMPUTING: u64 = 1_000;
const STEPS_PER_PROGRESS: u64 = 1 << 14;

/// Writes a track for each rank, with a slice for each call and for the computing between them, and
/// an arrow from each send to its receipt.
///
/// # Errors
///
/// If `out` cannot be written.
pub fn write_perfetto(
    run: &Run<'_>,
    out: &mut dyn Write,
    progress: &mut dyn FnMut(Progress),
) -> io::Result<()> {
    let (mut done, total) = (0_u64, run.calls.iter().map(|it| it.len() as u64).sum());
    write!(
        out,
        r#"{{"displayTimeUnit":"ns","traceEvents":[
{{"ph":"M","pid":1,"name":"process_name","args":{{"name":"Pioneer job"}}}}"#
    )?;
    for (rank, calls) in run.calls.iter().enumerate() {
        // Thread 0 would be taken for the idle task.
        let track = format!(r#""pid":1,"tid":{}"#, rank + 1);
        let name = format_args!(r#""name":"thread_name","args":{{"name":"rank {rank}"}}"#);
        write!(out, ",\n{{\"ph\":\"M\",{track},{name}}}")?;
        let mut slice = |span: Span, rest: fmt::Arguments<'_>| {
            let (start, length) = (micros(span.start), micros(span.end - span.start));
            write!(
                out,
                ",\n{{\"ph\":\"X\",{track},\"ts\":{start},\"dur\":{length},{rest}}}"
            )
        };
        for (at, (step, &call)) in run.trace.ranks[rank].steps.iter().zip(*calls).enumerate() {
            done += 1;
            if done.is_multiple_of(STEPS_PER_PROGRESS) {
                progress(Progress::new("writing", done, total));
            }
            if step.computed >= LEAST_COMPUTING {
                let (start, end) = (run.previous_end(rank, at), call.start);
                let processor = micros(step.computed);
                let rest = format_args!(r#""name":"compute","args":{{"cpu_us":{processor}}}"#);
                slice(Span { start, end }, rest)?;
            }
            let (name, id, flow) = match step.operation {
                Operation::Send(id) => ("send", id, Some("flow_out")),
                Operation::AwaitReceive(id) => ("receive", id, Some("flow_in")),
                Operation::AwaitEnvelope(id) => ("probe", id, None),
                Operation::AwaitSend(id) if call.end > call.start => ("finish send", id, None),
                Operation::Poll if call.end > call.start => {
                    slice(call, format_args!(r#""name":"poll""#))?;
                    continue;
                }
                _ => continue,
            };
            let message = run.trace.messages[id as usize];
            let arrow = fmt::from_fn(|f| {
                (flow.iter())
                    .try_for_each(|flow| write!(f, r#","bind_id":{},"{flow}":true"#, id + 1))
            });
            let rest = format_args!(
                r#""name":"{name}"{arrow},"args":{{"from":{},"to":{},"bytes":{}}}"#,
                message.source, message.destination, message.bytes
            );
            slice(call, rest)?;
        }
    }
    writeln!(out, "\n]}}")
}

fn micros(nanos: u64) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{}.{:03}", nanos / 1000, nanos % 1000))
}
