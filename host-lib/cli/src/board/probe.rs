//! A board at the other end of a debug probe.

use std::io;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use pioneer_rig::{Memory, Segment};
use probe_rs::flashing::{DownloadOptions, FlashProgress, ProgressEvent, ProgressOperation};
use probe_rs::probe::list::{Accessibility, Lister};
use probe_rs::probe::{DebugProbeInfo, DebugProbeSelector, WireProtocol};
use probe_rs::{MemoryInterface, Permissions, Session};

use super::chip;
use super::plan::{CHIP, Plan};

const NO_ACCESS: &str = "you may not open it; install Pioneer's udev rules, 60-pioneer.rules";

/// A line for each connected probe, starting with what `--probe` takes.
pub(crate) fn list() -> Result<Vec<String>> {
    let probes = Lister::new().list_all_with_access();
    let lines = probes.iter().map(|probe| {
        let line = format!("{}  {}", selector(&probe.info), probe.info.identifier);
        match probe.accessibility {
            Accessibility::Accessible => line,
            Accessibility::PermissionDenied => format!("{line} ({NO_ACCESS})"),
        }
    });
    Ok(lines.collect())
}

fn selector(probe: &DebugProbeInfo) -> String {
    let model = format!("{:04x}:{:04x}", probe.vendor_id, probe.product_id);
    match &probe.serial_number {
        Some(serial) => format!("{model}:{serial}"),
        None => model,
    }
}

/// The index of the one selector that is meant.
fn pick(selectors: &[String], wanted: Option<&str>) -> Result<usize> {
    let is_meant = |selector: &str| {
        let (model, serial) = selector.split_at("vvvv:pppp".len());
        let spellings = [selector, model, serial.trim_start_matches(':')];
        wanted.is_none_or(|wanted| spellings.iter().any(|s| s.eq_ignore_ascii_case(wanted)))
    };
    let meant: Vec<usize> = (0..selectors.len())
        .filter(|&index| is_meant(&selectors[index]))
        .collect();
    let connected = selectors.join(", ");
    match (&meant[..], wanted) {
        ([only], _) => Ok(*only),
        ([], Some(wanted)) if !selectors.is_empty() => {
            bail!("no debug probe matches --probe {wanted}; connected: {connected}")
        }
        ([], _) => bail!("no debug probe found; connect an ST-Link, J-Link or CMSIS-DAP v2 probe"),
        _ => bail!("several debug probes are connected; pick one with --probe: {connected}"),
    }
}

/// An STM32F405 under a probe.
pub(super) struct Target(Session);

impl Target {
    pub(super) fn attach(wanted: Option<&str>, under_reset: bool) -> Result<Self> {
        // A probe on a TCP port is listed only when it is asked for.
        let on_tcp = wanted.and_then(|wanted| wanted.parse::<DebugProbeSelector>().ok());
        let on_tcp = on_tcp.filter(|wanted| {
            let serial = wanted.serial_number.as_ref();
            serial.is_some_and(|serial| serial.parse::<SocketAddr>().is_ok())
        });
        let probes = Lister::new().list_with_access(on_tcp.as_ref());
        let selectors: Vec<_> = probes.iter().map(|probe| selector(&probe.info)).collect();
        let index = pick(&selectors, wanted)?;
        let name = &selectors[index];
        if probes[index].accessibility == Accessibility::PermissionDenied {
            bail!("probe {name}: {NO_ACCESS}");
        }
        let probe = probes[index].info.open();
        let mut probe = probe.with_context(|| format!("cannot open probe {name}"))?;
        let swd = probe.select_protocol(WireProtocol::Swd);
        swd.with_context(|| format!("probe {name} does not speak SWD"))?;
        let session = if under_reset {
            probe.attach_under_reset(CHIP, Permissions::new())
        } else {
            probe.attach(CHIP, Permissions::new())
        };
        let mut target = Self(session.with_context(|| {
            format!("no STM32F405 answers probe {name}; check its power, SWDIO, SWCLK and ground")
        })?);
        chip::check(&mut target)?;
        Ok(target)
    }

    /// Erases, writes and verifies.
    pub(super) fn write(&mut self, plan: &Plan) -> Result<()> {
        chip::check_revision(self)?;
        plan.steps().iter().try_for_each(|step| {
            let mut options = DownloadOptions::default();
            options.verify = true;
            options.progress = progress();
            self.commit(step, options)
        })
    }

    fn commit(&mut self, writes: &[Segment], options: DownloadOptions) -> Result<()> {
        let mut loader = self.0.target().flash_loader();
        for write in writes {
            loader.add_data(write.address.into(), &write.bytes)?;
        }
        let outcome = loader.commit(&mut self.0, options);
        outcome.context("flashing failed, and the board may not start until it is flashed again")
    }

    pub(super) fn reset(&mut self) -> Result<()> {
        self.0.core(0)?.reset().context("cannot reset the board")
    }
}

impl Memory for Target {
    fn read(&mut self, address: u32, bytes: &mut [u8]) -> io::Result<()> {
        let mut core = self.0.core(0).map_err(io::Error::other)?;
        core.read(address.into(), bytes).map_err(io::Error::other)
    }
}

/// One bar on standard error, which goes through the stages in turn.
fn progress() -> FlashProgress<'static> {
    let bar = super::progress_bar();
    let mut totals = Vec::new();
    FlashProgress::new(move |event| match event {
        ProgressEvent::AddProgressBar { operation, total } => {
            totals.push((stage(operation), total.unwrap_or(0)));
        }
        ProgressEvent::Started(operation) => {
            let total = totals.iter().find(|(name, _)| *name == stage(operation));
            bar.reset();
            bar.set_length(total.map_or(0, |(_, total)| *total));
            bar.set_message(stage(operation));
        }
        ProgressEvent::Progress { size, .. } => bar.inc(size),
        ProgressEvent::Finished(_) | ProgressEvent::Failed(_) => bar.finish_and_clear(),
        _ => {}
    })
}

fn stage(operation: ProgressOperation) -> &'static str {
    match operation {
        ProgressOperation::Fill => "Reading",
        ProgressOperation::Erase => "Erasing",
        ProgressOperation::Program => "Writing",
        ProgressOperation::Verify => "Verifying",
    }
}

#[cfg(test)]
mod tests {
    use pioneer_protocol::BoardConfig;
    use pioneer_rig::Image;
    use probe_rs::probe::fake_probe::FakeProbe;

    use super::*;
    use crate::board::identity::{Identity, Stored};
    use crate::board::plan;

    fn fake_target() -> Target {
        let probe = FakeProbe::with_mocked_core().into_probe();
        Target(probe.attach(CHIP, Permissions::new()).unwrap())
    }

    #[test]
    fn probe_is_picked_by_serial_model_or_both() {
        let probes = ["0483:374b:AB12", "0483:374b:CD34", "1366:0101"].map(String::from);
        assert_eq!(pick(&probes, Some("cd34")).unwrap(), 1);
        assert_eq!(pick(&probes, Some("0483:374b:AB12")).unwrap(), 0);
        assert_eq!(pick(&probes, Some("1366:0101")).unwrap(), 2);
        assert_eq!(pick(&probes[..1], None).unwrap(), 0);
        for (probes, wanted, cause) in [
            (&probes[..], None, "several debug probes"),
            (&probes[..], Some("0483:374b"), "several debug probes"),
            (&probes[..], Some("EF56"), "no debug probe matches"),
            (&[], None, "no debug probe found"),
        ] {
            let error = pick(probes, wanted).unwrap_err().to_string();
            assert!(error.starts_with(cause), "{error}");
        }
    }

    #[test]
    fn image_and_identity_fit_the_chip_as_probe_rs_knows_it() {
        let image = Image::open(&Image::find().unwrap()).unwrap();
        let (config, key) = (BoardConfig::default(), None);
        let plan = Plan::new(image.segments(), Identity { config, key }, &Stored::BLANK).unwrap();
        let mut target = fake_target();
        let mut options = DownloadOptions::default();
        options.dry_run = true;
        target.commit(&plan.steps().concat(), options).unwrap();

        let algorithms = &target.0.target().flash_algorithms;
        let flash = &algorithms
            .iter()
            .find(|a| a.default)
            .unwrap()
            .flash_properties;
        for sector in plan::sectors() {
            let offset = u64::from(sector.start) - flash.address_range.start;
            let group = flash.sectors.iter().rfind(|group| group.address <= offset);
            assert_eq!(group.unwrap().size, sector.len() as u64);
        }
    }
}
