// A port's two wires, as the named pipes NAME.in and NAME.out. Renode's own terminals stall under
// load, and .NET's files cannot be read without waiting.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System.IO;
    using System.Runtime.InteropServices;

    public class Cable {
        public Cable(Usart port, string name) {
            this.port = port;
            (input, output) = (OpenPipe(name + ".in"), OpenPipe(name + ".out"));
        }

        // Takes what the far end has sent. The rest waits in the pipe, as in an adapter's buffer.
        public void Collect() {
            var count =
                port.Incoming.Count < buffer.Length ? read(input, buffer, buffer.Length) : 0;
            for (var at = 0; at < count; at++) {
                port.Incoming.Enqueue(buffer[at]);
            }
            port.Listen();
        }

        // As on a wire, what the far end has no room for is lost.
        public void Deliver() {
            if (port.Outgoing.Count > 0) {
                write(output, port.Outgoing.ToArray(), port.Outgoing.Count);
                port.Outgoing.Clear();
            }
        }

        private static int OpenPipe(string path) {
            var descriptor = open(path, ReadAndWrite | NonBlocking);
            return descriptor >= 0 ? descriptor : throw new IOException($"cannot open {path}");
        }

        [DllImport("libc")]
        private static extern int open(string path, int flags);

        [DllImport("libc")]
        private static extern nint read(int descriptor, [Out] byte[] bytes, nint count);

        [DllImport("libc")]
        private static extern nint write(int descriptor, byte[] bytes, nint count);

        private const int ReadAndWrite = 2, NonBlocking = 0x800;

        private readonly Usart port;
        private readonly int input, output;
        private readonly byte[] buffer = new byte[1024];
    }
}
