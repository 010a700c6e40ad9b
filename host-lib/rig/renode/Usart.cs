// A USART in asynchronous mode. A byte takes its time on the line each way, and one that arrives
// before the last was read is lost. The far end sends at whatever rate and format this end has, so
// there is no noise, framing or parity error.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using System.Collections.Generic;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.Timers;
    using Antmicro.Renode.Time;

    public class Usart : Registers {
        public Usart(IMachine machine, Rcc rcc, ChipBus bus, int gate) : base(machine) {
            clock = () => rcc.Clock(bus);
            timer = new LimitTimer(machine.ClockSource, clock(), this, "frame", 1,
                                   Direction.Ascending, eventEnabled: true);
            timer.LimitReached += EndFrame;
            alarm = new LimitTimer(machine.ClockSource, 1, this, "alarm", 1,
                                   workMode: WorkMode.OneShot, eventEnabled: true);
            rcc.Gate(this, bus, gate);
            Reset();
        }

        public GPIO IRQ { get; } = new GPIO();

        // What the far end has yet to send, and what has reached it.
        public Queue<byte> Incoming { get; } = new();
        public List<byte> Outgoing { get; } = new();

        // Bytes lost because the one before was still unread. No reset clears it.
        public ulong Overruns { get; private set; }

        // The request lines to the DMA controller.
        public bool WantsRead => Has(cr3, DmaReceive) && Has(status, Received);
        public bool WantsWrite => Has(cr3, DmaTransmit) && Has(status, TransmitEmpty) && CanSend;
        public event Action Requested;

        // Call after adding to `Incoming`.
        public void Listen() {
            if (!CanReceive) {
                Incoming.Clear();
            } else if (Incoming.Count > 0) {
                StartLine();
            }
        }

        public override void Reset() {
            timer.Enabled = isRunning = wasReceiving = false;
            status = TransmitEmpty | Complete;
            seen = divider = cr1 = cr2 = cr3 = 0;
            sending = arriving = null;
            IRQ.Unset();
        }

        protected override uint Read(long offset) {
            switch (offset) {
            case Sr:
                return seen = status;
            case Dr:
                // Errors and IDLE are cleared by reading the status, and then the data.
                status &= ~(Received | seen & (Overrun | Idle));
                seen = 0;
                UpdateInterrupt();
                return received;
            default:
                return offset switch { Brr => divider, Cr1 => cr1, Cr2 => cr2, Cr3 => cr3,
                                       _ => 0 };
            }
        }

        protected override void Write(long offset, uint value) {
            switch (offset) {
            case Sr:
                status &= value | ~(Received | Complete);
                break;
            case Dr:
                toSend = (byte)value;
                status &= ~(TransmitEmpty | seen & Complete);
                seen = 0;
                break;
            case Brr:
                divider = value & 0xFFFF;
                break;
            case Cr1:
                cr1 = value;
                break;
            case Cr2:
                cr2 = value;
                break;
            case Cr3:
                cr3 = value;
                break;
            }
            if (CanSend && !Has(status, TransmitEmpty)) {
                StartLine();
            }
            Update();
        }

        private bool IsEnabled => IsClocked && Has(cr1, Enable) && divider >= 16;
        private bool CanSend => IsEnabled && Has(cr1, Transmitter);
        private bool CanReceive => IsEnabled && Has(cr1, Receiver);

        // One timer serves both directions, so a byte may wait up to a frame before it starts.
        private void StartLine() {
            if (isRunning) {
                return;
            }
            CatchUpWithCore();
            var bit = Has(cr1, Oversample8) ? (divider >> 4 << 3) + (divider & 7) : divider;
            var stopHalves = new[] { 2u, 1u, 4u, 3u }[cr2 >> 12 & 3];
            timer.Frequency = clock();
            timer.Limit = bit * ((Has(cr1, NineBits) ? 20u : 18u) + stopHalves) / 2;
            timer.Value = 0;
            timer.Enabled = isRunning = true;
            StartFrame();
        }

        private void StartFrame() {
            if (CanSend && !Has(status, TransmitEmpty)) {
                sending = toSend;
                status |= TransmitEmpty;
            }
            if (CanReceive && Incoming.TryDequeue(out var next)) {
                arriving = next;
            }
        }

        private void EndFrame() {
            if (sending is byte sent) {
                Outgoing.Add(sent);
                status |= Has(status, TransmitEmpty) ? Complete : 0;
            }
            if (arriving is not byte value) {
                status |= wasReceiving ? Idle : 0;
            } else if (Has(status, Received)) {
                status |= Overrun;
                Overruns++;
            } else {
                received = value;
                status |= Received;
            }
            wasReceiving = arriving.HasValue;
            sending = arriving = null;
            StartFrame();
            if (!sending.HasValue && !arriving.HasValue && !wasReceiving) {
                timer.Enabled = isRunning = false;
            }
            Update();
            // Renode sleeps through WFI until the next timer even if an interrupt is pending. Were
            // that the next byte's, it would be an overrun that no chip has.
            if (IRQ.IsSet && Has(status, Received)) {
                (alarm.Frequency, alarm.Limit) = (timer.Frequency, timer.Limit / 4);
                alarm.ResetValue();
                alarm.Enabled = true;
            }
        }

        private void Update() {
            if (WantsRead || WantsWrite) {
                Requested?.Invoke();
            }
            UpdateInterrupt();
        }

        private void UpdateInterrupt() {
            // Four of the enable bits of CR1 lie where their flags do.
            var enabled = cr1 & (Idle | Received | Complete | TransmitEmpty);
            var onError = Has(cr3, ErrorInterrupt) && Has(cr3, DmaReceive);
            var level = Has(status, enabled | (Has(cr1, Received) || onError ? Overrun : 0));
            if (level != IRQ.IsSet) {
                IRQ.Set(level);
            }
        }

        private const long Sr = 0x00, Dr = 0x04, Brr = 0x08, Cr1 = 0x0C, Cr2 = 0x10, Cr3 = 0x14;
        private const uint Overrun = 1 << 3, Idle = 1 << 4, Received = 1 << 5, Complete = 1 << 6;
        private const uint TransmitEmpty = 1 << 7;
        private const uint Receiver = 1 << 2, Transmitter = 1 << 3, NineBits = 1 << 12;
        private const uint Enable = 1 << 13, Oversample8 = 1 << 15;
        private const uint ErrorInterrupt = 1, DmaReceive = 1 << 6, DmaTransmit = 1 << 7;

        private readonly Func<ulong> clock;
        private readonly LimitTimer timer, alarm;
        // `seen` is the status as software last read it.
        private uint status, seen, divider, cr1, cr2, cr3;
        private byte received, toSend;
        // The two shift registers.
        private byte? sending, arriving;
        private bool isRunning, wasReceiving;
    }
}
