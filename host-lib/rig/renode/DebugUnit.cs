// The chip's memory as a probe sees it, with the Cortex-M debug registers that Renode lacks. It is
// enough to flash, reset and read. It has no breakpoints, and a single step goes nowhere.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using System.Linq;
    using System.Threading;
    using Antmicro.Renode.Peripherals.Bus;
    using Antmicro.Renode.Peripherals.CPU;

    public class DebugUnit {
        public DebugUnit(Board board) {
            (this.board, core, bus) = (board, board.Core, board.Machine.SystemBus);
            board.CaughtReset += () => reasons |= VectorCatch;
            board.Machine.MachineReset +=
                _ => (wasReset, trap) = (true, 0);
        }

        public byte[] Read(uint address, int count) {
            if (address < Peripherals) {
                return bus.ReadBytes(address, count);
            }
            var skip = (int)(address & 3);
            var words = Enumerable.Range(0, (skip + count + 3) / 4);
            var values = words.Select(n => ReadRegister((address & ~3u) + 4 * (uint)n));
            return values.SelectMany(BitConverter.GetBytes).Skip(skip).Take(count).ToArray();
        }

        public void Write(uint address, byte[] bytes, int width) {
            var isFlash = (address & ~Flash.Start) < Flash.Size;
            if (address < Peripherals && !isFlash) {
                bus.WriteBytes(bytes, address);
                return;
            }
            foreach (var item in bytes.Chunk(width)) {
                if (isFlash) {
                    board.Flash.Store((int)(address & ~Flash.Start), item);
                } else if (width == 4) {
                    WriteRegister(address, BitConverter.ToUInt32(item));
                } else if (width == 2) {
                    bus.WriteWord(address, BitConverter.ToUInt16(item), core);
                } else {
                    bus.WriteByte(address, item[0], core);
                }
                address += (uint)width;
            }
        }

        private uint ReadRegister(uint address) {
            switch (address) {
            case Cpuid:
                return 0x410FC241;
            case Dhcsr:
                AwaitTrap();
                var status = control | RegisterReady | (wasReset ? WasReset : 0);
                wasReset = false;
                return board.IsHaltedByProbe ? status | Halt | Halted : status & ~Halt;
            case Dcrdr:
                return data;
            case Demcr:
                return monitor & ~1u | (board.HaltsOnReset ? 1u : 0);
            case Dfsr:
                return reasons;
            case BreakpointUnit:
                return 0x260;
            case Mvfr0:
                return 0;
            default:
                return IsBreakpointUnit(address) ? 0 : bus.ReadDoubleWord(address, core);
            }
        }

        private void WriteRegister(uint address, uint value) {
            switch (address) {
            case Aircr when value >> 16 == 0x05FA && (value & 4) != 0:
                board.Restart(ResetCause.Software);
                break;
            case Dhcsr when value >> 16 == 0xA05F:
                Steer(value & 0xF);
                break;
            case Dcrsr:
                MoveRegister((int)(value & 0x7F), (value & 1 << 16) != 0);
                break;
            case Dcrdr:
                data = value;
                break;
            case Demcr:
                (monitor, board.HaltsOnReset) = (value, (value & 1) != 0);
                break;
            case Dfsr:
                reasons &= ~value;
                break;
            default:
                if (!IsBreakpointUnit(address)) {
                    bus.WriteDoubleWord(address, value, core);
                }
                break;
            }
        }

        private void Steer(uint value) {
            control = value;
            var stops = (value & Enabled) != 0 && (value & (Halt | Step)) != 0;
            if (stops && (!board.IsHaltedByProbe || (value & Halt) == 0)) {
                Stop();
            } else if (!stops && board.IsHaltedByProbe) {
                SetTrap();
                board.HaltForProbe(false);
            }
        }

        // probe-rs would step over a breakpoint, so a trap is reported as a request to halt.
        private void Stop() {
            board.HaltForProbe(true);
            reasons |= HaltRequest;
            if (trap != 0) {
                bus.WriteDoubleWord(trap, underTrap);
                trap = 0;
            }
        }

        // Renode would leave the Thumb state if xPSR were written.
        private void MoveRegister(int number, bool isWrite) {
            if (number > Pc) {
                data = number == Xpsr ? 1u << 24 : 0;
            } else if (!isWrite) {
                data = (uint)core.GetRegister(number).RawValue & (number == Pc ? ~1u : ~0u);
            } else if (number == Pc) {
                core.PC = data | 1;
            } else {
                core.SetRegister(number, data);
            }
        }

        // A flash algorithm returns to a BKPT in RAM, which does not halt Renode's core. It is
        // replaced by a loop of two instructions, since Renode sleeps for good on a loop of one.
        private void SetTrap() {
            var back = (uint)core.LR.RawValue & ~1u;
            if (back >> 20 == 0x200 && bus.ReadWord(back) >> 8 == 0xBE) {
                (trap, underTrap) = (back, bus.ReadDoubleWord(back));
                bus.WriteDoubleWord(back, 0xE7FDBF00);
            }
        }

        // The probe's time-outs are in real time, so it gets no answer until the algorithm is done.
        private void AwaitTrap() {
            for (var waits = 0; trap != 0 && waits < MostWaits; waits++) {
                if ((uint)core.PC.RawValue - trap < 4) {
                    Stop();
                } else {
                    Thread.Sleep(1);
                }
            }
        }

        private static bool IsBreakpointUnit(uint address) => (address & ~0xFFFu) == BreakpointUnit;

        private const uint Peripherals = 0x40000000, BreakpointUnit = 0xE0002000;
        private const uint Cpuid = 0xE000ED00, Aircr = 0xE000ED0C, Dfsr = 0xE000ED30;
        private const uint Dhcsr = 0xE000EDF0, Dcrsr = 0xE000EDF4, Dcrdr = 0xE000EDF8;
        private const uint Demcr = 0xE000EDFC, Mvfr0 = 0xE000EF40;
        private const uint Enabled = 1, Halt = 2, Step = 4;
        private const uint RegisterReady = 1 << 16, Halted = 1 << 17, WasReset = 1 << 25;
        private const uint HaltRequest = 1, VectorCatch = 8;
        private const int Pc = 15, Xpsr = 16, MostWaits = 60000;

        private readonly Board board;
        private readonly CortexM core;
        private readonly IBusController bus;
        private uint control, data, monitor, reasons, trap, underTrap;
        private bool wasReset;
    }
}
