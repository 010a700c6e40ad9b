// A DMA controller in direct mode, between a peripheral and memory. A request is served at once.
// There is no FIFO, double buffer or copy from memory to memory: a stream set up for one of those
// ends with a transfer error.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using System.Collections.Generic;
    using System.Linq;
    using System.Runtime.InteropServices;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.Memory;

    public class Dma : Registers, INumberedGPIOOutput {
        public Dma(IMachine machine, Rcc rcc, int gate, MappedMemory sram) : base(machine) {
            this.sram = sram;
            sram.TouchAllSegments();
            Connections = Enumerable.Range(0, 8).ToDictionary(n => n,
                                                              _ => (IGPIO) new GPIO());
            rcc.Gate(this, ChipBus.Ahb1, gate);
            Reset();
        }

        public IReadOnlyDictionary<int, IGPIO> Connections { get; }

        // Wires a USART's two request lines to one channel of these streams.
        public void Route(Usart usart, int channel, int[] receive, int[] transmit) {
            foreach (var number in receive) {
                requests[number, channel] = () => usart.WantsRead;
            }
            foreach (var number in transmit) {
                requests[number, channel] = () => usart.WantsWrite;
            }
            var numbers = receive.Concat(transmit).ToArray();
            usart.Requested += () => Array.ForEach(numbers, Serve);
        }

        public override void Reset() {
            for (var number = 0; number < streams.Length; number++) {
                streams[number] = new Stream();
                Connections[number].Unset();
            }
        }

        protected override uint Read(long offset) {
            if (offset < FirstStream) {
                var four = Enumerable.Range(0, offset < 8 ? 4 : 0);
                return (uint)four.Sum(n => streams[offset + n].flags << FlagsAt[n]);
            }
            if (!Locate(offset, out var number, out var register)) {
                return 0;
            }
            var stream = streams[number];
            return register switch {
                Cr => stream.control,
                Ndtr => stream.left,
                Par => stream.peripheral,
                M0ar => stream.memory,
                Fcr => stream.fifo,
                _ => 0,
            };
        }

        protected override void Write(long offset, uint value) {
            if (offset is 8 or 12) {
                for (var n = 0; n < 4; n++) {
                    streams[offset - 8 + n].flags &= ~(value >> FlagsAt[n]);
                    UpdateInterrupt((int)offset - 8 + n);
                }
            } else if (Locate(offset, out var number, out var register)) {
                Write(streams[number], register, value);
                UpdateInterrupt(number);
                Serve(number);
            }
        }

        private static void Write(Stream stream, long register, uint value) {
            // While a stream runs, only its switch and its interrupt enables can be changed.
            if (Has(stream.control, Enable)) {
                if (register == Cr) {
                    stream.control = stream.control & ~0x1Fu | value & 0x1F;
                    stream.flags |= Has(value, Enable) ? 0 : Complete;
                }
                return;
            }
            switch (register) {
            case Cr:
                // The flags of the last transfer must be cleared first.
                var canStart = stream.flags == 0 && stream.count != 0;
                stream.control = canStart ? value : value & ~Enable;
                stream.left = Has(stream.control, Enable) ? stream.count : stream.left;
                break;
            case Ndtr:
                stream.count = stream.left = value & 0xFFFF;
                break;
            case Par:
                stream.peripheral = value;
                break;
            case M0ar:
                stream.memory = value;
                break;
            case Fcr:
                stream.fifo = value;
                break;
            }
        }

        private void Serve(int number) {
            var stream = streams[number];
            var request = requests[number, stream.control >> 25 & 7];
            if (stream.isBusy || request == null || !IsClocked) {
                return;
            }
            stream.isBusy = true;
            while (Has(stream.control, Enable) && request()) {
                if (!Transfer(stream)) {
                    stream.flags |= Error;
                    stream.control &= ~Enable;
                } else if (--stream.left == 0) {
                    stream.flags |= Complete;
                    stream.left = Has(stream.control, Circular) ? stream.count : 0;
                    stream.control &= Has(stream.control, Circular) ? ~0u : ~Enable;
                } else if (stream.left == stream.count / 2) {
                    stream.flags |= Half;
                }
                UpdateInterrupt(number);
            }
            stream.isBusy = false;
        }

        // Moves one item, as wide as the peripheral's side. Core-coupled RAM is out of reach.
        private bool Transfer(Stream stream) {
            var (bus, control) = (machine.SystemBus, stream.control);
            var size = 1 << (int)(control >> 11 & 3);
            var done = (ulong)size * (stream.count - stream.left);
            var peripheral = stream.peripheral + (Has(control, NextPeripheral) ? done : 0);
            var memory = stream.memory + (Has(control, NextMemory) ? done : 0);
            var inSram = memory >= Sram && memory + (ulong)size <= Sram + (ulong)sram.Size;
            var inFlash = memory - Flash.Start < Flash.Size && Has(control, FromMemory);
            if (Has(control, Unsupported) || Has(stream.fifo, UseFifo) || !(inSram || inFlash)) {
                return false;
            }
            var item = Has(control, FromMemory) ? 0 : bus.ReadDoubleWord(peripheral);
            for (var at = 0; at < size; at++) {
                if (inFlash) {
                    item |= (uint)bus.ReadByte(memory + (ulong)at) << 8 * at;
                } else if (Has(control, FromMemory)) {
                    item |= (uint)Marshal.ReadByte(Cell(memory), at) << 8 * at;
                } else {
                    Marshal.WriteByte(Cell(memory), at, (byte)(item >> 8 * at));
                }
            }
            if (Has(control, FromMemory)) {
                bus.WriteDoubleWord(peripheral, item);
            }
            return true;
        }

        // A write through the bus would search the core's translated code each time.
        private IntPtr Cell(ulong address) {
            var (segment, offset) = Math.DivRem((int)(address - Sram), sram.SegmentSize);
            return sram.GetSegment(segment) + offset;
        }

        private void UpdateInterrupt(int number) {
            // Each enable bit lies one below its flag.
            var level = Has(streams[number].flags, streams[number].control << 1 & 0x3C);
            if (level != Connections[number].IsSet) {
                Connections[number].Set(level);
            }
        }

        private bool Locate(long offset, out int number, out long register) {
            (number, register) = Math.DivRem((int)(offset - FirstStream), 0x18);
            return offset >= FirstStream && number < streams.Length;
        }

        private class Stream {
            public uint control, count, left, peripheral, memory, flags, fifo = 0x21;
            public bool isBusy;
        }

        private const ulong Sram = 0x20000000;
        private const long FirstStream = 0x10, Cr = 0, Ndtr = 4, Par = 8, M0ar = 12, Fcr = 20;
        private const uint Enable = 1, FromMemory = 1 << 6, Circular = 1 << 8;
        private const uint NextPeripheral = 1 << 9, NextMemory = 1 << 10;
        private const uint Unsupported = 1 << 5 | 1 << 7 | 1 << 18, UseFifo = 1 << 2;
        private const uint Error = 1 << 3, Half = 1 << 4, Complete = 1 << 5;
        private static readonly int[] FlagsAt = { 0, 6, 16, 22 };

        private readonly MappedMemory sram;
        private readonly Stream[] streams = new Stream[8];
        private readonly Func<bool>[
            ,
        ] requests = new Func<bool>[8, 8];
    }
}
