// The random number generator, which always has a number ready. Renode's own starts its sequence
// again at each reset, so a board could not be told from itself before a restart.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using Antmicro.Renode.Core;

    public class Rng : Registers {
        public Rng(IMachine machine, Rcc rcc, int gate) : base(machine) {
            rcc.Gate(this, ChipBus.Ahb2, gate);
        }

        public override void Reset() => control = 0;

        protected override uint Read(long offset) {
            if (offset == Cr || !Has(control, Enable)) {
                return offset == Cr ? control : 0;
            }
            return offset == Sr ? Ready : (uint)random.NextInt64();
        }

        protected override void Write(long offset, uint value) {
            control = offset == Cr ? value : control;
        }

        private const long Cr = 0, Sr = 4;
        private const uint Enable = 1 << 2, Ready = 1;

        private readonly Random random = new(1);
        private uint control;
    }
}
