// TIM6 or TIM7: a 16-bit counter that raises an interrupt when it wraps. It has no DMA request or
// trigger output, and a new limit takes effect at once.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.Timers;
    using Antmicro.Renode.Time;

    public class BasicTimer : Registers {
        public BasicTimer(IMachine machine, Rcc rcc, int gate) : base(machine) {
            this.rcc = rcc;
            counter = new LimitTimer(machine.ClockSource, 1, this, "counter", 0x10000,
                                     Direction.Ascending, eventEnabled: true);
            counter.LimitReached += Wrap;
            rcc.Gate(this, ChipBus.Apb1, gate);
            Reset();
        }

        public GPIO IRQ { get; } = new GPIO();

        public override void Reset() {
            control = interrupts = status = prescaler = 0;
            counter.Reset();
            IRQ.Unset();
        }

        protected override uint Read(long offset) {
            if (offset == Cnt) {
                CatchUpWithCore();
            }
            return offset switch {
                Cr1 => control,   Dier => interrupts,
                Sr => status,     Cnt => (uint)counter.Value,
                Psc => prescaler, Arr => (uint)counter.Limit - 1,
                _ => 0,
            };
        }

        protected override void Write(long offset, uint value) {
            CatchUpWithCore();
            switch (offset) {
            case Cr1:
                control = value;
                counter.Frequency = rcc.TimerClock(ChipBus.Apb1);
                counter.Enabled = Has(value, Enable);
                break;
            case Dier:
                interrupts = value;
                break;
            case Sr:
                status &= value;
                break;
            case Egr when Has(value, 1):
                counter.Value = 0;
                UpdateEvent(!Has(control, OnlyOnWrap));
                break;
            case Cnt:
                counter.Value = (value & 0xFFFF) % counter.Limit;
                break;
            case Psc:
                prescaler = value & 0xFFFF;
                break;
            case Arr:
                counter.Limit = (value & 0xFFFF) + 1;
                break;
            }
            IRQ.Set(Has(status, interrupts & 1));
        }

        private void Wrap() {
            if (Has(control, OnePulse)) {
                control &= ~Enable;
                counter.Enabled = false;
            }
            UpdateEvent(true);
            IRQ.Set(Has(status, interrupts & 1));
        }

        // The prescaler's new value waits for this.
        private void UpdateEvent(bool setsFlag) {
            if (!Has(control, NoUpdate)) {
                counter.Divider = prescaler + 1;
                status |= setsFlag ? 1u : 0;
            }
        }

        private const long Cr1 = 0x00, Dier = 0x0C, Sr = 0x10, Egr = 0x14, Cnt = 0x24, Psc = 0x28;
        private const long Arr = 0x2C;
        private const uint Enable = 1, NoUpdate = 2, OnlyOnWrap = 4, OnePulse = 8;

        private readonly Rcc rcc;
        private readonly LimitTimer counter;
        private uint control, interrupts, status, prescaler;
    }
}
