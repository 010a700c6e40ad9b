// Reset and clock control: the clock tree, each peripheral's clock gate and reset line, and the
// cause of the last reset. Oscillators start at once, and none drifts.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using System.Collections.Generic;
    using Antmicro.Renode.Core;

    // Each is its flags in RCC_CSR. Every reset also pulls the reset pin.
    public enum ResetCause : uint {
        Pin = 1u << 26,
        Power = Pin | 1u << 25 | 1u << 27,
        Software = Pin | 1u << 28,
        Watchdog = Pin | 1u << 29,
    }

    // Each is the offset of its enable register.
    public enum ChipBus { Ahb1 = 0x30, Ahb2 = 0x34, Apb1 = 0x40, Apb2 = 0x44 }

    public class Rcc : Registers {
        public Rcc(IMachine machine, ulong crystal) : base(machine) {
            this.crystal = crystal;
            Reset();
        }

        public event Action ClocksChanged;

        public bool IsCrystalDead { get; set; }

        public ulong CoreClock {
            get {
                var source = Field(Cfgr, 2, 2);
                var system = source == 0 ? Hsi : source == 1 ? crystal : PllClock;
                var divider = Field(Cfgr, 4, 4);
                // There is no division by 32.
                return system >> (divider < 8 ? 0 : divider < 12 ? divider - 7 : divider - 6);
            }
        }

        public ulong Clock(ChipBus bus) {
            var divider = Field(Cfgr, bus == ChipBus.Apb1 ? 10 : 13, 3);
            return CoreClock >> (divider < 4 ? 0 : divider - 3);
        }

        // Timers run at twice the speed of a divided bus.
        public ulong TimerClock(ChipBus bus) => Math.Min(2 * Clock(bus), CoreClock);

        public void Gate(Registers peripheral, ChipBus bus, int bit) {
            gates.Add((peripheral, (long)bus, 1u << bit));
            peripheral.IsClocked = false;
        }

        // The flags add up until software clears them, or the power goes.
        public void NoteReset(ResetCause cause) {
            causes = (cause == ResetCause.Power ? 0 : causes) | (uint)cause;
        }

        public override void Reset() {
            Array.Clear(registers);
            registers[Cr / 4] = 0x83;
            registers[Pllcfgr / 4] = 0x24003010;
            registers[(int)ChipBus.Ahb1 / 4] = 1u << 20;
            Apply();
        }

        protected override uint Read(long offset) {
            return registers[offset / 4] | (offset == Csr ? causes : 0);
        }

        protected override uint Kept(long offset) => registers[offset / 4];

        protected override void Write(long offset, uint value) {
            if (offset == Csr) {
                causes = Has(value, RemoveFlags) ? 0 : causes;
                value = Has(value, 1) ? 3u : 0;
            } else if (offset == Cfgr) {
                value = value & ~0xCu | registers[Cfgr / 4] & 0xC;
            } else if (offset == Pllcfgr && Has(registers[Cr / 4], PllOn)) {
                return;
            }
            registers[offset / 4] = value;
            Apply();
        }

        private void Apply() {
            // Each ready flag is the bit above its switch.
            var on = registers[Cr / 4] & Switches & ~(IsCrystalDead ? HseOn : 0);
            var source = Has(registers[Pllcfgr / 4], PllFromCrystal) ? HseOn : HsiOn;
            var ready = Has(on, source) && PllClock != 0 ? on : on & ~PllOn;
            registers[Cr / 4] = registers[Cr / 4] & ~(Switches << 1) | ready << 1;

            // The switch of the system clock waits for its source.
            var wanted = Field(Cfgr, 0, 2);
            if (Has(ready, new[] { HsiOn, HseOn, PllOn, 0u }[wanted])) {
                registers[Cfgr / 4] = registers[Cfgr / 4] & ~0xCu | (uint)wanted << 2;
            }
            foreach (var (peripheral, enable, bit) in gates) {
                peripheral.IsClocked = Has(registers[enable / 4], bit);
                if (Has(registers[(enable - ResetToEnable) / 4], bit)) {
                    peripheral.Reset();
                }
            }
            ClocksChanged?.Invoke();
        }

        // Zero for dividers that the manual forbids.
        private ulong PllClock {
            get {
                var input = Has(registers[Pllcfgr / 4], PllFromCrystal) ? crystal : Hsi;
                var (m, n) = ((ulong)Field(Pllcfgr, 0, 6), (ulong)Field(Pllcfgr, 6, 9));
                var p = 2 * ((ulong)Field(Pllcfgr, 16, 2) + 1);
                return m < 2 || n < 50 || n > 432? 0 : input *n / m / p;
            }
        }

        private int Field(long offset, int at, int width) {
            return (int)(registers[offset / 4] >> at) & (1 << width) - 1;
        }

        private const ulong Hsi = 16000000;
        private const long Cr = 0x00, Pllcfgr = 0x04, Cfgr = 0x08, Csr = 0x74, ResetToEnable = 0x20;
        private const uint HsiOn = 1, HseOn = 1u << 16, PllOn = 1u << 24, AudioPllOn = 1u << 26;
        private const uint Switches = HsiOn | HseOn | PllOn | AudioPllOn;
        private const uint PllFromCrystal = 1u << 22, RemoveFlags = 1u << 24;

        private readonly ulong crystal;
        private readonly uint[] registers = new uint[0x100];
        private readonly List<(Registers, long, uint)> gates = new();
        private uint causes;
    }
}
