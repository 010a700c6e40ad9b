// Changes to a machine that must stand still for them: resets, and halting its core.
//
// They run on the clock's thread, between two quanta. Renode lets a core run again only at such a
// moment, and deadlocks if another thread is pausing that core just then.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using System.Threading;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.CPU;

    public class Pauses {
        public Pauses(IMachine machine, CortexM core) {
            (this.machine, this.core) = (machine, core);
        }

        // Does not wait, so the core's own thread may call it.
        public void Request(Action change) => Queue(change);

        public void Run(Action change) {
            var task = Queue(change);
            while (!task.IsValueCreated) {
                Thread.Sleep(1);
                // A core that Renode has given up on stops the clock, so no quantum ends.
                if (core.EmulationState == EmulationCPUState.Aborted && core.TimeHandle.Enabled) {
                    _ = task.Value;
                }
            }
        }

        // The task runs once, on whichever thread first asks for its value.
        private Lazy<bool> Queue(Action change) {
            var task = new Lazy<bool>(() => Apply(change));
            machine.LocalTimeSource.ExecuteInNearestSyncedState(time => _ = task.Value);
            return task;
        }

        private bool Apply(Action change) {
            lock (this) {
                using (machine.ObtainPausedState(true)) {
                    change();
                }
                // The end of a pause starts the thread of a halted core too, which then spins.
                if (core.IsHalted) {
                    core.Pause();
                }
                core.TimeHandle.Enabled = !core.IsHalted;
                return true;
            }
        }

        private readonly IMachine machine;
        private readonly CortexM core;
    }
}
