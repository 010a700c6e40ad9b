// The independent watchdog. Only a reset stops it. Its oscillator runs at 47 kHz, the fastest that
// a chip's may, so that firmware has the least time; 32 is typical.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.Timers;
    using Antmicro.Renode.Time;

    public class Watchdog : Registers {
        public Watchdog(IMachine machine) : base(machine) {
            counter = new LimitTimer(machine.ClockSource, Lsi, this, "counter", 0x1000,
                                     eventEnabled: true, divider: 4);
            counter.LimitReached += () => Expired?.Invoke();
            crossing = new LimitTimer(machine.ClockSource, Lsi, this, "crossing", CrossingCounts,
                                      eventEnabled: true);
            crossing.LimitReached += TakeSettings;
            Reset();
        }

        public event Action Expired;

        // How long until it expires, if it is counting.
        public TimeSpan? TimeLeft =>
            counter.Enabled ? TimeSpan.FromSeconds((double)counter.Value * counter.Divider / Lsi)
                            : null;

        // DBG_IWDG_STOP holds the counter while a probe has halted the core.
        public void Freeze(bool isFrozen) {
            counter.Enabled = isStarted && !isFrozen;
        }

        public override void Reset() {
            counter.Reset();
            crossing.Reset();
            isStarted = isUnlocked = false;
            prescaler = updating = 0;
            reload = activeReload = 0xFFF;
        }

        protected override uint Read(long offset) {
            return offset switch { Pr => prescaler, Rlr => reload, Sr => updating,
                                   _ => 0 };
        }

        protected override void Write(long offset, uint value) {
            CatchUpWithCore();
            if (offset == Kr) {
                isUnlocked = value == 0x5555;
                if (value == 0xAAAA) {
                    counter.Value = activeReload + 1;
                } else if (value == 0xCCCC) {
                    counter.Enabled = isStarted = true;
                    crossing.Enabled = updating != 0;
                }
            } else if (offset == Pr && isUnlocked && !Has(updating, PrescalerUpdating)) {
                prescaler = value & 7;
                Cross(PrescalerUpdating);
            } else if (offset == Rlr && isUnlocked && !Has(updating, ReloadUpdating)) {
                reload = value & 0xFFF;
                Cross(ReloadUpdating);
            }
        }

        // A setting takes five counts to reach the counter, as ST's own driver allows for, and the
        // oscillator runs only once the watchdog does.
        private void Cross(uint flag) {
            updating |= flag;
            crossing.Divider = Math.Max(counter.Divider, Divider);
            crossing.Value = CrossingCounts;
            crossing.Enabled = isStarted;
        }

        private void TakeSettings() {
            crossing.Enabled = false;
            updating = 0;
            activeReload = reload;
            counter.Divider = Divider;
        }

        private ulong Divider => 4u << (int)Math.Min(prescaler, 6);

        private const ulong Lsi = 47000, CrossingCounts = 5;
        private const long Kr = 0, Pr = 4, Rlr = 8, Sr = 12;
        private const uint PrescalerUpdating = 1, ReloadUpdating = 2;

        private readonly LimitTimer counter, crossing;
        private uint prescaler, reload, activeReload, updating;
        private bool isStarted, isUnlocked;
    }
}
