// The board around the chip: its power, its reset line, and its six ports, which are named pipes in
// the working folder. It keeps virtual time from running ahead of real time.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using System.Diagnostics;
    using System.IO;
    using System.Linq;
    using System.Threading;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.CPU;
    using Antmicro.Renode.Peripherals.IRQControllers;
    using Antmicro.Renode.Peripherals.Memory;
    using Antmicro.Renode.Peripherals.Timers;
    using Antmicro.Renode.Time;

    public static class BoardCommands {
        // The monitor's `machine StartBoard`, once the platform is loaded.
        public static void StartBoard(this IMachine machine, bool withProbe, bool inSteps) {
            var board = new Board(machine, inSteps);
            board.Flash.Load(File.ReadAllBytes("flash.bin"));
            board.Start();
            var debug = new DebugUnit(board);
            Control.Listen(board, debug, withProbe ? Probe.Listen(board, debug) : 0);
        }
    }

    public class Board {
        public Board(IMachine machine, bool inSteps) {
            (Machine, this.inSteps) = (machine, inSteps);
            (Core, Flash) = (Part<CortexM>("cpu"), Part<Flash>("flashController"));
            pauses = new Pauses(machine, Core);
            (rcc, watchdog) = (Part<Rcc>("rcc"), Part<Watchdog>("watchdog"));
            Ports = Enumerable.Range(0, 6).Select(n => Part<Usart>($"port{n}")).ToArray();
            cables = Ports.Select((port, n) => new Cable(port, $"uart{n}")).ToArray();

            // The request mapping of the manual's tables for DMA1 and DMA2.
            var (dma1, dma2) = (Part<Dma>("dma1"), Part<Dma>("dma2"));
            dma2.Route(Ports[0], 4, new[] { 2, 5 }, new[] { 7 });
            dma1.Route(Ports[1], 4, new[] { 5 }, new[] { 6 });
            dma1.Route(Ports[2], 4, new[] { 1 }, new[] { 3 });
            dma1.Route(Ports[2], 7, new int[0], new[] { 4 });
            dma1.Route(Ports[3], 4, new[] { 2 }, new[] { 4 });
            dma1.Route(Ports[4], 4, new[] { 0 }, new[] { 7 });
            dma2.Route(Ports[5], 5, new[] { 1, 2 }, new[] { 6, 7 });

            var nvic = Part<NVIC>("nvic");
            rcc.ClocksChanged += () => nvic.Frequency = rcc.CoreClock;
            watchdog.Expired += () => RequestRestart(ResetCause.Watchdog);
            Flash.PowerFailed += () => {
                IsPowered = false;
                RequestRestart(ResetCause.Power);
            };
            machine.MachineReset +=
                _ => LeaveReset();
            Core.Halted += halt => {
                if (halt.Reason == HaltReason.Abort) {
                    Control.InBackground(LockUp);
                }
            };

            // No peripheral resets it, so it runs even while the power is off.
            var tick = new LimitTimer(machine.ClockSource, 1000000, Core, "cables",
                                      inSteps ? StepMicroseconds : TickMicroseconds, enabled: true,
                                      eventEnabled: true);
            tick.LimitReached += Tick;
        }

        public IMachine Machine { get; }
        public CortexM Core { get; }
        public Flash Flash { get; }
        public Usart[] Ports { get; }
        public bool IsPowered { get; private set; } = true;

        // The debug unit's state, which only a loss of power clears.
        public bool IsHaltedByProbe { get; private set; }
        public bool HaltsOnReset { get; set; }
        public event Action CaughtReset;

        public void Start() {
            Reset(ResetCause.Power);
            // A blank chip is halted, and any pause puts its core to sleep.
            pauses.Request(() => {});
            EmulationManager.Instance.CurrentEmulation.StartAll();
        }

        public void BreakCrystal() => rcc.IsCrystalDead = true;

        public void PowerOff() {
            IsPowered = false;
            Restart(ResetCause.Power);
        }

        public void PowerOn() {
            if (!IsPowered) {
                IsPowered = true;
                Restart(ResetCause.Power);
            }
        }

        public void Restart(ResetCause cause) => pauses.Run(() => Reset(cause));

        public void HaltForProbe(bool isHalted) {
            pauses.Run(() => {
                IsHaltedByProbe = isHalted;
                var freezes = Machine.SystemBus.ReadDoubleWord(DebugFreeze);
                watchdog.Freeze(isHalted && (freezes & FreezeWatchdog) != 0);
                Core.IsHalted = isHalted || !HasCode;
            });
        }

        // Lets a board that runs in steps take one, and waits for its end.
        public void Step() {
            if (!hasStepped) {
                stepEnded.Wait();
            }
            hasStepped = true;
            stepAllowed.Release();
            stepEnded.Wait();
        }

        // From the core's own thread, which cannot wait for the core to stop.
        private void RequestRestart(ResetCause cause) => pauses.Request(() => Reset(cause));

        private void Reset(ResetCause cause) {
            this.cause = cause;
            Machine.Reset();
        }

        // Renode gives up on a core that runs outside memory, where a chip would take a hard fault.
        // Its clock stops too, so the watchdog's wait is in real time.
        private void LockUp() {
            var before = resets;
            if (watchdog.TimeLeft is TimeSpan wait) {
                Thread.Sleep(wait);
                if (resets == before) {
                    Restart(ResetCause.Watchdog);
                }
            }
        }

        private void LeaveReset() {
            resets++;
            var bus = Machine.SystemBus;
            if (cause == ResetCause.Power) {
                HaltsOnReset = false;
                bus.WriteDoubleWord(DebugControl, 0);
                bus.WriteDoubleWord(DebugFreeze, 0);
                var sram = Part<MappedMemory>("sram");
                var noise = new byte[sram.Size];
                random.NextBytes(noise);
                sram.WriteBytes(0, noise);
            }
            rcc.NoteReset(cause);
            // Any reset that the board did not ask for is the core's SYSRESETREQ.
            cause = ResetCause.Software;
            Core.VectorTableOffset = 0;
            Core.SP = bus.ReadDoubleWord(0) & ~3u;
            Core.PC = bus.ReadDoubleWord(4) | 1;
            IsHaltedByProbe = HaltsOnReset;
            Core.IsHalted = IsHaltedByProbe || !HasCode;
            if (HaltsOnReset) {
                CaughtReset?.Invoke();
            }
        }

        // A chip with nothing to run, as when it is blank, locks up.
        private bool HasCode => IsPowered && Machine.SystemBus.FindMemory(Core.PC.RawValue) != null;

        private void Tick() {
            // When the power fails, the core runs on until Renode's next pause.
            if (!IsPowered) {
                Array.ForEach(Ports, port => port.Outgoing.Clear());
            }
            Array.ForEach(cables, cable => cable.Deliver());
            if (inSteps) {
                stepEnded.Release();
                stepAllowed.Wait();
            } else {
                KeepTime();
            }
            Array.ForEach(cables, cable => cable.Collect());
            if (++ticks % TicksBetweenFlashChecks == 0) {
                Flash.UndoStrayStores();
            }
        }

        // Time that was lost is not made up, since a board that raced would find its peers silent.
        private void KeepTime() {
            var now = realTime.Elapsed;
            due += TimeSpan.FromMicroseconds(TickMicroseconds);
            due = due < now - MostLag ? now - MostLag : due;
            if (due > now) {
                Thread.Sleep(1);
            }
        }

        private T Part<T>(string name) {
            return (T)Machine["sysbus." + name];
        }

        private const ulong TickMicroseconds = 1000, StepMicroseconds = 100;
        private const ulong TicksBetweenFlashChecks = 100;
        private const ulong DebugControl = 0xE0042004, DebugFreeze = 0xE0042008;
        private const uint FreezeWatchdog = 1 << 12;
        private static readonly TimeSpan MostLag = TimeSpan.FromMilliseconds(20);

        private readonly Pauses pauses;
        private readonly Rcc rcc;
        private readonly Watchdog watchdog;
        private readonly Cable[] cables;
        private readonly bool inSteps;
        private readonly SemaphoreSlim stepAllowed = new(0), stepEnded = new(0);
        private readonly Stopwatch realTime = Stopwatch.StartNew();
        private readonly Random random = new(1);
        private ResetCause cause;
        private TimeSpan due;
        private ulong ticks, resets;
        private bool hasStepped;
    }
}
