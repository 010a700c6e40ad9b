// The socket `control` in the working folder, through which Pioneer works the board. A request is
// a line of words and decimal numbers. Its answer is a line: `ok` and a value, or `error` and why.

namespace Antmicro.Renode.Peripherals.Pioneer {
    using System;
    using System.IO;
    using System.Linq;
    using System.Net.Sockets;
    using System.Threading;

    public static class Control {
        public static void Listen(Board board, DebugUnit debug, int probePort) {
            var listener = new Socket(AddressFamily.Unix, SocketType.Stream, 0);
            listener.Bind(new UnixDomainSocketEndPoint("control"));
            listener.Listen();
            InBackground(() => {
                while (true) {
                    var client = listener.Accept();
                    InBackground(
                        () => Serve(client, words => Answer(board, debug, probePort, words)));
                }
            });
        }

        public static void InBackground(Action work) {
            new Thread(() => work()) { IsBackground = true }.Start();
        }

        private static void Serve(Socket client, Func<string[], object> answer) {
            try {
                using var stream = new NetworkStream(client, true);
                var (input, output) = (new StreamReader(stream), new StreamWriter(stream));
                while (input.ReadLine() is string line) {
                    try {
                        output.WriteLine($"ok {answer(line.Split(' '))}");
                    } catch (Exception error) {
                        output.WriteLine($"error {error.Message.ReplaceLineEndings(" ")}");
                    }
                    output.Flush();
                }
            } catch (IOException) {
                // The client has gone.
            }
        }

        private static object Answer(Board board, DebugUnit debug, int probePort, string[] words) {
            var numbers = words[1..].Select(uint.Parse).ToArray();
            switch (words[0]) {
            case "probe":
                return probePort;
            case "read":
                return Convert.ToHexString(debug.Read(numbers[0], (int)numbers[1]));
            case "powered":
                return board.IsPowered ? 1 : 0;
            case "instructions":
                return board.Core.ExecutedInstructions;
            case "overruns":
                return board.Ports.Sum(port => (long)port.Overruns);
            case "write":
                debug.Write(numbers[0], BitConverter.GetBytes(numbers[1]), 4);
                break;
            case "power_off":
                board.PowerOff();
                break;
            case "power_on":
                board.PowerOn();
                break;
            case "reset":
                board.Restart(ResetCause.Pin);
                break;
            case "cut_power_at":
                board.Flash.StepsToPowerCut = numbers[0];
                break;
            case "break_crystal":
                board.BreakCrystal();
                break;
            case "step":
                board.Step();
                break;
            default:
                throw new ArgumentException($"there is no request {words[0]}");
            }
            return "";
        }
    }
}
