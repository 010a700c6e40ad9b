// A debug probe on a loopback port, which probe-rs reaches as 1d50:6018:127.0.0.1:PORT. It speaks
// version 3 of the Black Magic Probe's remote protocol, and plays the chip's debug port.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using System.Buffers.Binary;
    using System.IO;
    using System.Net;
    using System.Net.Sockets;
    using System.Numerics;
    using System.Text;

    public class Probe {
        // Gives the port. Like a real probe, it serves one program at a time.
        public static int Listen(Board board, DebugUnit debug) {
            var probe = new Probe(board, debug);
            var listener = new TcpListener(IPAddress.Loopback, 0);
            listener.Start();
            Control.InBackground(() => {
                while (true) {
                    probe.Serve(listener.AcceptTcpClient());
                }
            });
            return ((IPEndPoint)listener.LocalEndpoint).Port;
        }

        private Probe(Board board, DebugUnit debug) {
            (this.board, this.debug) = (board, debug);
        }

        // A request is `!TEXT#`, and an answer `&KTEXT#`, or `&E1#` for a failure.
        private void Serve(TcpClient client) {
            try {
                client.NoDelay = true;
                var (input, request) =
                    (new BufferedStream(client.GetStream()), new StringBuilder());
                for (int next; (next = input.ReadByte()) >= 0 && request.Length < LongestRequest;) {
                    if (next == '#' && request.Length > 1 && request[0] != '+') {
                        var answer = Answer(request.ToString());
                        var text = answer == null ? "&E1#" : $"&K{answer}#";
                        client.GetStream().Write(Encoding.ASCII.GetBytes(text));
                    }
                    _ = next is '!' or '#' ? request.Clear() : request.Append((char)next);
                }
            } catch (Exception error)
                when (error is IOException or FormatException or ArgumentException) {
                // The client has gone, or speaks something else.
            } finally {
                client.Dispose();
            }
        }

        private string Answer(string request) {
            uint Hex(int at, int digits) => Convert.ToUInt32(request.Substring(at, digits), 16);
            string Word(uint value) => Convert.ToHexString(BitConverter.GetBytes(value));

            if (!board.IsPowered && request[0] == 'A') {
                return null;
            }
            switch (request[..2]) {
            case "GA":
                return "Renode";
            case "HC":
                return "3";
            case "GZ":
                if (holdsReset && request.EndsWith('0')) {
                    board.Restart(ResetCause.Pin);
                }
                holdsReset = request.EndsWith('1');
                break;
            // Raw SWD serves only to read the port's id: an acknowledgement, the id and its parity.
            case "So" when Hex(2, 2) >= 8:
                wire = 1 | (ulong)PortId << 3 | (ulong)(BitOperations.PopCount(PortId) & 1) << 35;
                wire = board.IsPowered ? wire : ulong.MaxValue;
                break;
            case "Si":
                var bits = wire & (1UL << (int)Hex(2, 2)) - 1;
                wire >>= (int)Hex(2, 2);
                return bits.ToString("x");
            case "Ad":
                // Each request for power is acknowledged by the bit above it.
                var status = portControl | (portControl & PowerRequests) << 1;
                return Word(Hex(6, 4) switch {
                    0 => PortId,
                    4 => status,
                    _ => 0
                });
            case "AR" when Hex(6, 4) == 4:
                portControl = Hex(10, 8);
                break;
            case "Aa":
                var register = Hex(4, 2) == 0 ? Hex(8, 2) : uint.MaxValue;
                return Word(register switch {
                    0x00 => accessControl,
                    0xF8 => RomTable,
                    0xFC => AccessPortId,
                    _ => 0,
                });
            case "AA" when Hex(8, 2) == 0:
                accessControl = BinaryPrimitives.ReverseEndianness(Hex(10, 8)) | DeviceEnabled;
                break;
            case "Am" when Hex(22, 8) <= LongestRequest:
                return Convert.ToHexString(debug.Read(Hex(14, 8), (int)Hex(22, 8)));
            case "AM":
                debug.Write(Hex(16, 8), Convert.FromHexString(request[32..]), 1 << (int)Hex(14, 2));
                break;
            }
            return "0";
        }

        private const int LongestRequest = 1 << 16;
        private const uint PortId = 0x2BA01477, AccessPortId = 0x24770011, RomTable = 0xE00FF003;
        private const uint PowerRequests = 0x50000000, DeviceEnabled = 0x40;

        private readonly Board board;
        private readonly DebugUnit debug;
        private uint portControl, accessControl = 0x23000042;
        private ulong wire;
        private bool holdsReset;
    }
}
