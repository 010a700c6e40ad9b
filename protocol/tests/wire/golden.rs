//! Protocol version 1, byte for byte. `v1.golden` is frozen: lines may be added, and none changed.
//! A change that needs other bytes needs a new version and a new file.

use pioneer_protocol::datagram::{Message, Path};
use pioneer_protocol::frame::Header;
use pioneer_protocol::link::{Config, Link};
use pioneer_protocol::management::{
    Identity, Name, PortReport, Query, RelayCounters, Release, Reply, RouterCounters,
};
use pioneer_protocol::service::{
    Block, BoardQuery, BoardReply, BuildId, Crash, CrashKind, Refusal, ResetCause, Standing,
    Status, UartCounters, UpdateState, UpdateStep,
};
use pioneer_protocol::token::{ChannelId, Reason, Request, Role};
use pioneer_protocol::{
    Datagram, Epoch, Frame, Generation, Hop, HostId, Instant, LaneClass, LaneId, PortId, Route,
    Token, VERSION,
};

const CHANNEL: ChannelId = ChannelId {
    lane: LaneId(3),
    generation: Generation(300),
};

pub(crate) fn lines() -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    let lines = include_str!("v1.golden").lines();
    lines.filter(|line| !line.starts_with('#')).map(|line| {
        let (name, hex) = line.split_once(' ').unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (name, (0..hex.len()).step_by(2).map(byte).collect())
    })
}

pub(crate) fn golden(wanted: &str) -> Vec<u8> {
    let line = lines().find(|(name, _)| *name == wanted);
    line.unwrap_or_else(|| panic!("v1.golden has no line {wanted}"))
        .1
}

#[test]
fn the_file_is_for_this_version() {
    assert_eq!(VERSION, 1);
}

#[test]
fn tokens_keep_their_bytes() {
    let hops = [(2, 0), (200, 1), (5, 0)];
    let hops = hops.map(|(port, class)| Hop {
        port: PortId(port),
        class: LaneClass(class),
    });
    let request = Request {
        source: HostId(1),
        destination: HostId(1000),
        epoch: Epoch(7),
        classes: 2,
        route: Route::from_hops(hops).unwrap(),
    };
    let closed = Token::Closed {
        channel: CHANNEL,
        reason: Reason::Revoked,
        frames: 129,
    };
    for (name, token) in [
        ("token.pioneer", Token::Pioneer(CHANNEL, request)),
        ("token.grant", Token::Grant(CHANNEL)),
        (
            "token.refuse.bad-route",
            Token::Refuse(CHANNEL, Reason::BadRoute),
        ),
        (
            "token.refuse.dead-port",
            Token::Refuse(CHANNEL, Reason::DeadPort),
        ),
        (
            "token.refuse.stale-epoch",
            Token::Refuse(CHANNEL, Reason::StaleEpoch),
        ),
        (
            "token.refuse.timed-out",
            Token::Refuse(CHANNEL, Reason::TimedOut),
        ),
        ("token.revoke", Token::Revoke(CHANNEL)),
        ("token.closed", closed),
        ("token.cancel", Token::Cancel(CHANNEL)),
        ("token.released", Token::Released(CHANNEL)),
    ] {
        let mut bytes = [0; Token::MAX_LEN];
        let len = token.encode(&mut bytes).unwrap();
        assert_eq!(bytes[..len], golden(name), "{name}");
        assert_eq!(Token::decode(&golden(name)), Ok(token), "{name}");
    }
}

/// Every counter has a value of its own, so that a change of order shows.
fn counter_replies() -> (Reply, Reply) {
    let mut port = PortReport::default();
    (port.port, port.peer, port.lanes, port.payload) = (PortId(5), Some(Role::Nic), 4, 512);
    (port.incoming, port.outgoing, port.waiting) = (1, 2, 3);
    let link = &mut port.link;
    (link.bytes_sent, link.bytes_received, link.frames_sent) = (1, 2, 3);
    (
        link.frames_received,
        link.retransmits,
        link.damaged,
        link.ignored,
    ) = (4, 5, 6, 7);
    (link.downs, link.wrong_version, link.violations) = (8, 9, 10);

    let mut router = RouterCounters::default();
    (
        router.tokens,
        router.granted,
        router.revoked,
        router.refused,
    ) = (1, 2, 3, 4);
    (router.waited, router.flushed, router.stale) = (5, 6, 7);
    (router.setup_timeouts, router.holds_expired) = (8, 9);
    let mut relay = RelayCounters::default();
    (relay.frames, relay.frames_dropped, relay.frames_too_long) = (10, 11, 12);
    (relay.datagrams, relay.datagrams_dropped) = (13, 14);
    (Reply::Port(port), Reply::Counters(router, relay))
}

#[test]
fn datagrams_keep_their_bytes() {
    let (source, destination) = (HostId(1), HostId(1000));
    let up = [0, 5, 254].map(PortId).into_iter().collect();
    let identity = Identity {
        role: Role::Switch,
        name: Name::new("s12"),
        firmware: Release(1, 2, 3),
        ports: 255,
        lanes: 4,
        arrival: PortId(5),
        up,
        epoch: Epoch(7),
        mark: 8,
    };
    let (port, counters) = counter_replies();
    let (query, reply) = (
        |query| Message::Query(9, query),
        |reply| Message::Reply(9, reply),
    );
    for (name, message) in [
        (
            "ack",
            Message::Ack {
                source,
                destination,
                received: 1 << 32,
                limit: 1 << 33,
            },
        ),
        (
            "probe",
            Message::Probe {
                source,
                destination,
            },
        ),
        ("query.identify", query(Query::Identify)),
        ("query.mark", query(Query::Mark(8))),
        ("query.set-epoch", query(Query::SetEpoch(Epoch(7)))),
        ("query.watch", query(Query::Watch)),
        ("query.port", query(Query::Port(PortId(5)))),
        ("query.counters", query(Query::Counters)),
        ("reply.unsupported", reply(Reply::Unsupported)),
        ("reply.identity", reply(Reply::Identity(identity))),
        (
            "reply.link-changed",
            reply(Reply::LinkChanged {
                port: PortId(5),
                up,
            }),
        ),
        ("reply.port", reply(port)),
        ("reply.counters", reply(counters)),
    ] {
        assert_golden(name, message);
    }
}

fn assert_golden(name: &str, message: Message) {
    let mut path = Path::new([2, 200].map(PortId)).unwrap();
    path.advance(PortId(4));
    let mut datagram = Datagram { path, message };
    let (mut bytes, expected) = ([0; Datagram::MAX_LEN], golden(&format!("datagram.{name}")));
    let len = datagram.encode(&mut bytes).unwrap();
    assert_eq!(bytes[..len], expected, "{name}");
    assert_eq!(
        Datagram::decode(&expected).as_ref(),
        Ok(&datagram),
        "{name}"
    );

    datagram.path = Path::new([PortId(200); Route::MAX_HOPS]).unwrap();
    assert!(
        datagram.encode(&mut bytes).is_ok(),
        "{name} on the longest path"
    );
}

#[test]
fn messages_for_boards_keep_their_bytes() {
    let block = Block::new(&Vec::from_iter(0..128));
    let step = BoardQuery::Update;
    for (name, query) in [
        ("status", BoardQuery::Status),
        ("crash", BoardQuery::Crash),
        ("log", BoardQuery::Log(300)),
        ("uart", BoardQuery::Uart(PortId(5))),
        ("look", step(UpdateStep::Look)),
        ("offer", step(UpdateStep::Offer(block))),
        ("write", step(UpdateStep::Write(128, block))),
        ("restart", step(UpdateStep::Restart)),
        ("confirm", step(UpdateStep::Confirm(BuildId(300)))),
    ] {
        assert_golden(
            &format!("query.board.{name}"),
            Message::Query(9, Query::Board(query)),
        );
    }

    let status = Status {
        build: BuildId(1),
        standing: Standing::RolledBack(BuildId(2)),
        has_key: true,
        reset: ResetCause::Watchdog,
        starts: 3,
        start_id: 4,
        uptime: 5,
    };
    let crash = Crash {
        kind: CrashKind::HardFault,
        build: BuildId(1),
        start: 2,
        address: 3,
        link: 4,
        file: "a.rs".try_into().unwrap(),
        line: 5,
    };
    let log = BoardReply::Log {
        start_id: 1,
        offset: 2,
        bytes: (*b"ab\0").into(),
    };
    let uart = UartCounters {
        overruns: 1,
        line_errors: 2,
    };
    for (name, reply) in [
        ("status", BoardReply::Status(status)),
        ("crash", BoardReply::Crash(Some(crash))),
        ("log", log),
        ("uart", BoardReply::Uart(uart)),
        ("wants", BoardReply::Update(UpdateState::Wants(128))),
        (
            "refused",
            BoardReply::Update(UpdateState::Refused(Refusal::Signature)),
        ),
    ] {
        assert_golden(
            &format!("reply.board.{name}"),
            Message::Reply(9, Reply::Board(reply)),
        );
    }
}

#[test]
fn frames_keep_their_bytes() {
    for (name, offset, is_first, payload) in [
        ("frame.first", 0, true, &b"PIONEER!"[..]),
        ("frame.padded", 0x0001_0002_0000_0003, false, b"hello"),
    ] {
        let header = Header {
            source: HostId(1),
            destination: HostId(1000),
            offset,
            is_first,
        };
        let (mut buffer, expected) = ([0xAA; 64], golden(name));
        assert_eq!(
            Frame::write(&mut buffer, header, payload)
                .unwrap()
                .as_bytes(),
            expected
        );
        let frame = Frame::parse(&expected).unwrap();
        assert_eq!((frame.header(), frame.payload()), (header, payload));
    }
}

#[test]
fn a_link_session_keeps_its_bytes() {
    type End = Link<Vec<u8>>;
    let end = |config: Config, seed| Link::new(config, vec![0; config.memory()], seed);
    let mut nic = end(Config::new(Role::Nic, 64, 2112), 1);
    let mut switch = end(Config::new(Role::Switch, 4, 512), 2);
    let send = |from: &mut End, to: Option<&mut End>, name: &str| {
        let expected = golden(&format!("link.{name}"));
        assert_eq!(from.output(Instant::ZERO), expected, "{name}");
        from.consume_output(expected.len());
        let mut bytes = &expected[..];
        if let Some(to) = to {
            while !bytes.is_empty() {
                to.receive(Instant::ZERO, &mut bytes);
            }
        }
    };

    send(&mut nic, Some(&mut switch), "hello");
    send(&mut switch, Some(&mut nic), "hello.echo");
    send(&mut nic, Some(&mut switch), "hello.up");
    nic.send_token(&Token::Cancel(CHANNEL));
    send(&mut nic, Some(&mut switch), "token");
    send(&mut switch, Some(&mut nic), "status");
    nic.send_frame(LaneId(3), &golden("frame.first")).unwrap();
    send(&mut nic, None, "frame");
    nic.handle_timeout(nic.next_timeout().unwrap());
    send(&mut nic, Some(&mut switch), "status.poll");
    send(&mut switch, Some(&mut nic), "status.gap");
    send(&mut nic, Some(&mut switch), "frame.resent");
    switch.free_buffer(LaneId(3));
    send(&mut switch, Some(&mut nic), "credit");
    nic.send_datagram(&Datagram::decode(&golden("datagram.probe")).unwrap())
        .unwrap();
    send(&mut nic, Some(&mut switch), "datagram");
}
