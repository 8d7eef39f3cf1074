//! Log lines, on standard error. `RUST_LOG` sets the level, `info` by default. Every line is
//! redacted.

use std::{
    io::{self, IsTerminal, Write},
    sync::OnceLock,
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_manifest::{printable, redact::known};
use tracing_subscriber::{EnvFilter, field::MakeExt, fmt::format::debug_fn};

/// Set once logging has started.
static INSTALLED: OnceLock<LogFormat> = OnceLock::new();

/// The form of a log line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    /// For people
    #[default]
    Text,
    /// One JSON object a line
    Json,
}

impl LogFormat {
    /// Starts logging. Only a process's first call counts.
    pub fn install(self) {
        INSTALLED.get_or_init(|| self);
        let levels = std::env::var("RUST_LOG").unwrap_or_default();
        // kube logs the whole of a response that it cannot parse, and that may be a Secret.
        // russh logs text that a Git server chooses.
        let filter = EnvFilter::new(format!("info,{levels},kube_client=off,russh=off"));
        let writer = move || Redacted {
            format: self,
            sink: io::stderr(),
        };
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(writer)
            .log_internal_errors(false);
        let fields = debug_fn(|line, field, value| match field.name() {
            "message" => write!(line, "{}", printable(&format!("{value:?}"))),
            name => write!(line, "{name}={}", printable(&format!("{value:?}"))),
        });
        match self {
            Self::Text => {
                let logs = logs
                    .with_target(false)
                    .with_ansi(io::stderr().is_terminal());
                logs.fmt_fields(fields.delimited(" ")).try_init().ok()
            }
            Self::Json => logs
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .try_init()
                .ok(),
        };
    }
}

/// Logs an audit record as JSON, whatever the log's level. `tracing` cannot nest one value in
/// another, so this writes the line itself.
pub fn log_audit_record(record: &Value) {
    let Some(format) = INSTALLED.get() else {
        return;
    };
    let now = Timestamp::now();
    let redactor = known::for_log();
    let line = match format {
        LogFormat::Text => format!(
            "{now:.6}  INFO audit {}\n",
            redactor.json(&record.to_string())
        ),
        LogFormat::Json => {
            let line =
                json!({"timestamp": now, "level": "INFO", "message": "audit", "audit": record});
            format!("{}\n", redactor.json(&line.to_string()))
        }
    };
    io::stderr().write_all(line.as_bytes()).ok();
}

/// The subscriber hands over each line whole, in one write.
struct Redacted<W> {
    format: LogFormat,
    sink: W,
}

impl<W: Write> Write for Redacted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        let redactor = known::for_log();
        let shown = match self.format {
            LogFormat::Text => redactor.text(&line),
            LogFormat::Json => redactor.json(&line),
        };
        self.sink.write_all(shown.as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_either_format_loses_its_credentials() {
        for (format, line) in [
            (
                LogFormat::Text,
                "WARN cannot fetch url=https://LOGIN@example.com\n",
            ),
            (
                LogFormat::Json,
                "{\"level\":\"WARN\",\"error\":\"\\\"https://LOGIN@example.com\\\"\"}\n",
            ),
        ] {
            let mut writer = Redacted {
                format,
                sink: Vec::new(),
            };
            writer
                .write_all(line.replace("LOGIN", "ci:marker").as_bytes())
                .unwrap();
            assert_eq!(
                String::from_utf8(writer.sink).unwrap(),
                line.replace("LOGIN", "********")
            );
        }
    }
}
