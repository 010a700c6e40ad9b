// The flash and its controller. It must be unlocked, programming only clears bits, and only erasing
// a whole sector sets them. Both take the data sheet's typical time, and stall the core wherever it
// runs from. There are no option bytes, wait states, caches or interrupts.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using System.Linq;
    using System.Runtime.InteropServices;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Logging.Profiling;
    using Antmicro.Renode.Peripherals.CPU;
    using Antmicro.Renode.Peripherals.Memory;
    using Antmicro.Renode.Peripherals.Timers;
    using Antmicro.Renode.Time;

    public class Flash : Registers {
        public const ulong Start = 0x08000000, Size = 0x100000;

        // The core reads `view`, which is plain memory and so is fast. `cells` is the truth.
        public Flash(IMachine machine, MappedMemory view, CortexM core) : base(machine) {
            (this.view, this.core) = (view, core);
            eraser =
                new LimitTimer(machine.ClockSource, 1000, this, "eraser", 1, eventEnabled: true);
            eraser.LimitReached += EraseOn;
            Load(Enumerable.Repeat(Erased, (int)Size).ToArray());
        }

        // The power fails in the middle of the erase or write that brings this to zero.
        public long StepsToPowerCut { get; set; }
        public event Action PowerFailed;

        public void Load(byte[] contents) {
            contents.CopyTo(cells, 0);
            view.WriteBytes(0, cells);
        }

        // A store of up to 4 bytes, by the core or the probe.
        public void Store(int offset, ReadOnlySpan<byte> bytes) {
            if (hasFailed) {
            } else if (!Has(control, Program) || Has(control, EraseSector | EraseAll)) {
                status |= SequenceError;
            } else if (bytes.Length != 1 << Parallelism) {
                status |= ParallelismError;
            } else if (offset % 16 + bytes.Length > 16) {
                status |= AlignmentError;
            } else {
                var isTorn = FailsNow();
                for (var at = 0; at < bytes.Length; at++) {
                    cells[offset + at] &= (byte)(bytes[at] | (isTorn ? random.Next() : 0));
                }
                Stall(ProgramMicroseconds);
                End();
            }
            Show(offset, Math.Min(bytes.Length, cells.Length - offset));
        }

        // Watching every store would slow the core tenfold, so that is done only while the
        // controller is unlocked. This finds the others, and undoes them.
        public void UndoStrayStores() {
            if (!isWatching && Show(0, cells.Length)) {
                status |= SequenceError;
            }
        }

        public override void Reset() {
            if (eraser.Enabled) {
                eraser.Enabled = false;
                Tear();
            }
            Watch(false);
            Show(0, cells.Length);
            (access, status, control, keys, hasFailed) = (0, 0, Lock, 0, false);
        }

        protected override uint Read(long offset) {
            return offset switch {
                Acr => access, Sr => status, Cr => control, Optcr => 0x0FFFAAED,
                _ => 0,
            };
        }

        protected override uint Kept(long offset) => offset == Sr ? 0 : Read(offset);

        protected override void Write(long offset, uint value) {
            if (offset == Acr) {
                access = value;
            } else if (offset == Sr) {
                status &= ~(value & ~Busy);
            } else if (offset == Keyr) {
                TakeKey(value);
            } else if (offset == Cr && !Has(control, Lock) && !Has(status, Busy)) {
                control = value & ~Go;
                Watch(!Has(control, Lock));
                if (Has(value, Go) && Has(value, EraseSector | EraseAll) && !hasFailed) {
                    StartErase();
                }
            }
        }

        // A wrong key locks the controller until the next reset.
        private void TakeKey(uint key) {
            var isRight = keys >= 0 && Has(control, Lock) && key == Keys[keys];
            keys = isRight ? (keys + 1) % Keys.Length : -1;
            if (keys == 0) {
                UndoStrayStores();
                control &= ~Lock;
                Watch(true);
            } else if (keys < 0) {
                control |= Lock;
            }
        }

        private void Watch(bool isOn) {
            if (isWatching != isOn) {
                isWatching = isOn;
                core.SetHookAtMemoryAccess(isOn ? OnAccess : null);
            }
        }

        private void OnAccess(ulong pc, MemoryOperation operation, ulong address, ulong physical,
                              uint width, ulong value) {
            if (operation == MemoryOperation.MemoryWrite && (address & ~Start) < Size) {
                Store((int)(address & ~Start), BitConverter.GetBytes(value).AsSpan(0, (int)width));
            }
        }

        private void StartErase() {
            var sector = (int)(control >> 3 & 0xF);
            if (Has(control, EraseAll)) {
                (erasing, millisecondsLeft) = (..cells.Length, MassEraseMilliseconds[Parallelism]);
            } else if (sector < SectorKib.Length) {
                var start = 1024 * SectorKib[..sector].Sum();
                erasing = start..(start + 1024 * SectorKib[sector]);
                millisecondsLeft = EraseMilliseconds[SectorKib[sector] / 64, Parallelism];
            } else {
                status |= ProtectionError;
                return;
            }
            if (FailsNow()) {
                Tear();
                return;
            }
            CatchUpWithCore();
            status |= Busy;
            eraser.Value = 1;
            eraser.Enabled = true;
            Stall(1000);
        }

        // The stall comes in slices, so that none is left over after a reset.
        private void EraseOn() {
            if (--millisecondsLeft > 0) {
                Stall(1000);
                return;
            }
            eraser.Enabled = false;
            cells.AsSpan(erasing).Fill(Erased);
            Show(0, cells.Length);
            status &= ~Busy;
            End();
        }

        // An erase that is cut short leaves any bits at all.
        private void Tear() => random.NextBytes(cells.AsSpan(erasing));

        private bool FailsNow() {
            hasFailed = StepsToPowerCut > 0 && --StepsToPowerCut == 0;
            if (hasFailed) {
                PowerFailed?.Invoke();
            }
            return hasFailed;
        }

        private void End() => status |= Has(control, EndInterrupt) ? EndOfOperation : 0;

        private void Stall(ulong microseconds) {
            core.SkipTime(TimeInterval.FromMicroseconds(microseconds));
        }

        // Makes part of the view true, and says whether it was not.
        private bool Show(int offset, int count) {
            for (var done = 0; done < count;) {
                var (segment, at) = Math.DivRem(offset + done, view.SegmentSize);
                var piece = Math.Min(count - done, view.SegmentSize - at);
                Marshal.Copy(view.GetSegment(segment) + at, shown, offset + done, piece);
                done += piece;
            }
            var differs = !shown.AsSpan(offset, count).SequenceEqual(cells.AsSpan(offset, count));
            if (differs) {
                view.WriteBytes(offset, cells, offset, count);
            }
            return differs;
        }

        private int Parallelism => (int)(control >> 8 & 3);

        private const long Acr = 0x00, Keyr = 0x04, Sr = 0x0C, Cr = 0x10, Optcr = 0x14;
        private const uint EndOfOperation = 1, ProtectionError = 1 << 4, AlignmentError = 1 << 5;
        private const uint ParallelismError = 1 << 6, SequenceError = 1 << 7, Busy = 1 << 16;
        private const uint Program = 1, EraseSector = 2, EraseAll = 4, Go = 1 << 16;
        private const uint EndInterrupt = 1 << 24, Lock = 1u << 31;
        private const byte Erased = 0xFF;
        private const ulong ProgramMicroseconds = 16;
        private static readonly uint[] Keys = { 0x45670123, 0xCDEF89AB };
        private static readonly int[] SectorKib = { 16,  16,  16,  16,  64,  128,
                                                    128, 128, 128, 128, 128, 128 };
        // For sectors of 16, 64 and 128 KiB, and 8, 16, 32 and 64 bits at a time.
        private static readonly int[,] EraseMilliseconds = {
            { 400, 300, 250, 230 },
            { 1200, 700, 550, 490 },
            { 2000, 1300, 1000, 875 },
        };
        private static readonly int[] MassEraseMilliseconds = { 16000, 11000, 8000, 6900 };

        private readonly MappedMemory view;
        private readonly CortexM core;
        private readonly LimitTimer eraser;
        private readonly byte[] cells = new byte[Size], shown = new byte[Size];
        private readonly Random random = new(1);
        private uint access, status, control = Lock;
        // How many right keys have come, or -1 after a wrong one.
        private int keys, millisecondsLeft;
        private System.Range erasing;
        private bool isWatching, hasFailed;
    }
}
