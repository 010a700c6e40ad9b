// What the models of the STM32F405's peripherals share. Each model follows the chip's reference
// manual, RM0090, and says what it leaves out.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.Bus;

    // A block of 32-bit registers. Renode would turn a narrow write into a read and a write, and
    // that read would take a USART's received byte, so narrow accesses are handled here.
    public abstract class Registers : IDoubleWordPeripheral, IWordPeripheral, IBytePeripheral {
        protected Registers(IMachine machine) {
            this.machine = machine;
        }

        // A peripheral whose bus clock is off reads as zero, and ignores writes.
        public bool IsClocked { get; set; } = true;

        public abstract void Reset();

        public uint ReadDoubleWord(long offset) => IsClocked ? Read(offset) : 0;

        public void WriteDoubleWord(long offset, uint value) => WritePart(offset, value, ~0u);

        public ushort ReadWord(long offset) => (ushort)ReadPart(offset);

        public void WriteWord(long offset, ushort value) => WritePart(offset, value, 0xFFFF);

        public byte ReadByte(long offset) => (byte)ReadPart(offset);

        public void WriteByte(long offset, byte value) => WritePart(offset, value, 0xFF);

        protected abstract uint Read(long offset);

        protected abstract void Write(long offset, uint value);

        // The bits that a narrow write leaves as they are.
        protected virtual uint Kept(long offset) => 0;

        protected static bool Has(uint register, uint bits) => (register & bits) != 0;

        // The core runs ahead of the clock. A timer that it starts must not start in the past.
        protected void CatchUpWithCore() {
            if (machine.SystemBus.TryGetCurrentCPU(out var core)) {
                core.SyncTime();
            }
        }

        protected readonly IMachine machine;

        private uint ReadPart(long offset) => ReadDoubleWord(offset & ~3) >> Shift(offset);

        private void WritePart(long offset, uint value, uint mask) {
            if (IsClocked) {
                var kept = mask == ~0u ? 0 : Kept(offset & ~3) & ~(mask << Shift(offset));
                Write(offset & ~3, kept | value << Shift(offset));
            }
        }

        private static int Shift(long offset) => 8 * (int)(offset & 3);
    }
}
