//! Every `Collective`, in each way to run it, on views whose layouts differ from rank to rank.

use swath::testing::Ranks;
use swath::{Allocation, Buffers, Collective, Communicator, Datatype, ErrorClass, Reduction, View};

use crate::{block, blocks, over_tcp};

/// What the gaps of a view hold, and an output before the call.
const BLANK: u64 = u64::MAX;

/// Makes a call of an input and an output, and runs it.
macro_rules! in_each_way {
    ($world:ident, $input:expr, $expected:expr, |$buffers:pat_param| $call:expr) => {{
        let (input, expected): (Vec<u64>, Vec<u64>) = ($input, $expected);
        let (rank, blank) = ($world.rank(), vec![BLANK; expected.len()]);
        let (from, mut into) = (spaced(&input, 1 + rank % 2), spaced(&blank, 3 - rank % 3));
        let $buffers = (&from, &mut into);
        $world.run($call).unwrap();
        assert_holds(into, &expected, 3 - rank % 3, stringify!($call));

        let $buffers = (Allocation::from_slice(&input).unwrap(), spaced(&blank, 2));
        let mut request = $world.start($call).unwrap();
        request.wait().unwrap();
        assert_holds(request.into_buffer().1, &expected, 2, stringify!($call));

        let mut into = blank.into_boxed_slice();
        let forget = swath::scope(|scope| {
            let $buffers = (&from, &mut into);
            scope.start($world, $call).map(std::mem::forget)
        });
        assert!(forget.is_ok() && into[..] == expected, "{}", stringify!($call));
    }};
}

/// A view of `elements`, which are `stride` apart.
fn spaced(elements: &[u64], stride: usize) -> View<Vec<u64>> {
    let layout = Datatype::element().strided(elements.len(), 1, stride).unwrap();
    let with_gaps = |&element| std::iter::once(element).chain([BLANK; 2]).take(stride);
    layout.over(elements.iter().flat_map(with_gaps).collect(), 1)
}

#[track_caller]
fn assert_holds(view: View<Vec<u64>>, expected: &[u64], stride: usize, call: &str) {
    assert!(view.into_inner() == spaced(expected, stride).into_inner(), "{call}");
}

fn sum_of(ranks: usize, count: usize) -> Vec<u64> {
    (0..count).map(|at| (0..ranks).map(|rank| (rank * 1_000_003 + at) as u64).sum()).collect()
}

fn every_call(world: &Communicator, count: usize) {
    let (rank, size, sum) = (world.rank(), world.size(), &Reduction::sum());
    let (root, even) = (size - 1, vec![count; size]);
    let uneven = &Vec::from_iter((0..size).map(|rank| rank * count));
    let at_root = |elements: Vec<u64>| if rank == root { elements } else { Vec::new() };
    let (own, share) = (|| block(rank, count), || block(rank, uneven[rank]));

    in_each_way!(world, own(), at_root(blocks(&even)), |it| Collective::gather(it, root));
    in_each_way!(world, share(), at_root(blocks(uneven)), |it| Collective::gather_varying(
        it, uneven, root
    ));
    in_each_way!(world, own(), blocks(&even), |it| Collective::all_gather(it));
    in_each_way!(world, share(), blocks(uneven), |it| Collective::all_gather_varying(it, uneven));
    in_each_way!(world, at_root(blocks(&even)), own(), |it| Collective::scatter(it, root));
    in_each_way!(world, at_root(blocks(uneven)), share(), |it| Collective::scatter_varying(
        it, uneven, root
    ));
    in_each_way!(world, own().repeat(size), blocks(&even), |it| Collective::all_to_all(it));
    let sent = &vec![uneven[rank]; size];
    in_each_way!(world, share().repeat(size), blocks(uneven), |it| Collective::all_to_all_varying(
        it, sent, uneven
    ));

    let below = if rank == 0 { vec![BLANK; count] } else { sum_of(rank, count) };
    in_each_way!(world, own(), at_root(sum_of(size, count)), |it| Collective::reduce(
        it, sum, root
    ));
    in_each_way!(world, own(), sum_of(size, count), |it| Collective::all_reduce(it, sum));
    in_each_way!(world, own(), sum_of(rank + 1, count), |it| Collective::scan(it, sum));
    in_each_way!(world, own(), below, |it| Collective::exclusive_scan(it, sum));
    in_each_way!(world, own().repeat(size), sum_of(size, count), |it| Collective::reduce_scatter(
        it, sum
    ));
    let all_shares = uneven.iter().flat_map(|&count| block(rank, count)).collect();
    in_each_way!(world, all_shares, sum_of(size, uneven[rank]), |it| {
        Collective::reduce_scatter_varying(it, uneven, sum)
    });
}

#[test]
fn every_call_takes_views_and_separate_buffers_in_every_way() {
    for job in [Ranks::new(1), Ranks::new(4), over_tcp(2)] {
        job.run(|world| [0, 3, 2100].into_iter().for_each(|count| every_call(world, count)));
    }
}

#[test]
fn views_and_scalars_work_in_place() {
    Ranks::new(3).run(|world| {
        let (rank, sum, counts) = (world.rank(), &Reduction::sum(), &[2, 0, 3]);
        let started = |call: Collective<View<Vec<u64>>>| {
            let mut request = world.start(call).unwrap();
            request.wait().map(|_| request.into_buffer()).unwrap()
        };
        let own = || spaced(&block(rank, 5), 2);
        assert_holds(started(Collective::broadcast(own(), 1)), &block(1, 5), 2, "broadcast");
        assert_holds(started(Collective::all_reduce(own(), sum)), &sum_of(3, 5), 2, "all_reduce");
        let filled = (0..3)
            .flat_map(|it| if it == rank { block(it, counts[it]) } else { vec![0; counts[it]] });
        let gather = Collective::all_gather_varying(spaced(&Vec::from_iter(filled), 3), counts);
        assert_holds(started(gather), &blocks(counts), 3, "all_gather_varying");
        let shares =
            world.run(Collective::reduce_scatter_varying(block(rank, 5), counts, sum)).unwrap();
        assert_eq!(shares[..counts[rank]], sum_of(3, 5)[[0..2, 2..2, 2..5][rank].clone()]);

        assert_eq!(world.run(Collective::scan(rank as u64 + 1, sum)), Ok([1, 3, 6][rank]));
        assert_eq!(world.run(Collective::all_gather((rank, [9; 3]))), Ok((rank, [0, 1, 2])));
        assert_eq!(world.broadcast_one((rank, rank == 2), 2), Ok((2, true)));
    });
}

#[test]
fn a_buffer_that_does_not_fit_fails_every_rank_and_comes_back() {
    fn class<B: Buffers>(world: &Communicator, call: Collective<B>) -> Option<ErrorClass> {
        world.run(call).err().map(|error| error.class())
    }
    Ranks::new(4).run(|world| {
        let (is_wrong, sum) = (world.rank() == 2, &Reduction::sum());
        let expected = |own| Some(if is_wrong { own } else { ErrorClass::Truncate });
        for count in [2, 5000] {
            let (input, short) = (block(0, count), vec![0; count - usize::from(is_wrong)]);
            let call = Collective::all_reduce((&input, short.clone()), sum);
            assert_eq!(class(world, call), expected(ErrorClass::Count));

            let past_the_end = Datatype::element().over(short.clone(), count);
            let mut request = world.start(Collective::all_reduce(past_the_end, sum)).unwrap();
            assert_eq!(request.wait().err().map(|it| it.class()), expected(ErrorClass::Buffer));
            assert_eq!(request.into_buffer().into_inner().len(), short.len());
        }
        let call = Collective::all_to_all_varying([0_u8; 4], &[1; 4], &[2, 0, 1, 1]);
        assert_eq!(class(world, call), Some(ErrorClass::Count));
        let rejected = world.start(Collective::broadcast(spaced(&[7], 2), 4)).unwrap_err();
        assert_eq!(
            (rejected.error.class(), rejected.value.into_inner()),
            (ErrorClass::Root, vec![7, BLANK])
        );
        assert_eq!(world.all_reduce_one(1, sum), Ok(4));
    });
}

#[test]
fn a_scope_that_fails_or_panics_waits_for_its_collective() {
    Ranks::new(3).run(|world| {
        let (mut first, mut second) =
            (block(world.rank(), 5000), spaced(&block(world.rank(), 9), 2));
        let failed: Result<(), Box<dyn std::error::Error>> = swath::scope(|scope| {
            scope.start(world, Collective::all_reduce(&mut first, &Reduction::sum()))?;
            Err("it gives up".into())
        });
        let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            swath::scope(|scope| -> swath::Result<()> {
                scope.start(world, Collective::all_reduce(&mut second, &Reduction::sum()))?;
                std::panic::resume_unwind(Box::new(()))
            })
        }));
        assert!(failed.is_err() && panicked.is_err() && first == sum_of(3, 5000));
        assert_holds(second, &sum_of(3, 9), 2, "after a panic");
    });
}

#[test]
fn a_collective_on_a_view_fails_when_a_member_has_ended() {
    Ranks::new(2).run(|world| {
        if world.rank() == 0 {
            let (mut view, sum) = (spaced(&[1, 2], 2), Reduction::sum());
            let result = swath::scope(|scope| {
                scope.start(world, Collective::all_reduce(&mut view, &sum))?.wait()
            });
            assert_eq!(result.map_err(|error| error.class()), Err(ErrorClass::PeerLost));
        }
    });
}

#[test]
fn collectives_of_unknown_counts_return_the_blocks_in_rank_order() {
    for job in [Ranks::new(1), Ranks::new(5)] {
        job.run(|world| {
            let (rank, size) = (world.rank(), world.size());
            for count in [0, 1, 3000] {
                let counts = Vec::from_iter((0..size).map(|rank| (rank + 1) % 3 * count));
                let (own, all) = (block(rank, counts[rank]), blocks(&counts));
                assert!(world.all_gather_vec(&spaced(&own, 2)).unwrap() == all);
                assert!(
                    world.gather_vec(&own, size / 2).unwrap()
                        == (rank == size / 2).then(|| all.clone())
                );
                assert!(world.all_to_all_vec(&all, &counts).unwrap() == own.repeat(size));
            }
            assert_eq!(world.all_gather_vec(&rank), Ok(Vec::from_iter(0..size)));
            let counts = vec![1; size + usize::from(rank == 0)];
            let class = world.all_to_all_vec(&vec![0; size], &counts).unwrap_err().class();
            assert_eq!(class, if rank == 0 { ErrorClass::Count } else { ErrorClass::Truncate });
            assert_eq!(world.gather_vec(&rank, size).unwrap_err().class(), ErrorClass::Root);
        });
    }
}
