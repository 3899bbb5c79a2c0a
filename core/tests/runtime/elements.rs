//! The kinds of elements and buffers, between two ranks.

use std::marker::PhantomData;

use ndarray::{Array, Array2, ShapeBuilder, s};
use num_complex::Complex64;
use swath::{
    Collective, Communicator, Datatype, Element, ErrorClass, ParallelFile, Reduction, Window,
};

use crate::jobs::{links, over_shm};

#[derive(Debug, Clone, Copy, Default, PartialEq, Element)]
#[repr(C)]
struct Flagged<T, const N: usize>
where
    T: Default,
{
    value: T,
    flags: Flags,
    unit: PhantomData<[T; N]>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Element)]
#[repr(C)]
struct Flags(bool, u8, [bool; 2]);

#[derive(Debug, Clone, Copy, PartialEq, Element)]
struct Nothing;

/// Each rank sends `data` to the other, and receives into `into`.
fn swap(
    world: &Communicator,
    data: &(impl swath::Buffer + ?Sized),
    into: &mut (impl swath::BufferMut + ?Sized),
) {
    let other = 1 - world.rank();
    world.send_receive((data, other, 0), (into, other, 0)).unwrap();
}

/// Packing reads the memory as it is, where a comparison of invalid booleans could give anything.
fn bytes(data: &(impl swath::Buffer + ?Sized)) -> Vec<u8> {
    let mut bytes = Vec::new();
    swath::pack(data, &mut bytes).map(|()| bytes).unwrap()
}

#[test]
fn scalars_boxes_tuples_and_generic_structs_are_sent() {
    over_shm().run(|world| {
        let (rank, other) = (world.rank(), 1 - world.rank());
        let mut number = rank as f64;
        world.send_receive_replace(&mut number, (other, 0), (other, 0)).unwrap();
        assert_eq!(number, other as f64);

        // Each instance of a generic struct has its own layout.
        let flags = Flags(true, 200, [false, true]);
        let (mut wide, mut narrow) = (Flagged::<f64, 1>::default(), Flagged::<u8, 1>::default());
        swap(world, &Flagged::<f64, 1> { value: 0.5, flags, unit: PhantomData }, &mut wide);
        swap(world, &Flagged::<u8, 1> { value: 7, flags, unit: PhantomData }, &mut narrow);
        assert_eq!((wide.value, wide.flags, narrow.value, narrow.flags), (0.5, flags, 7, flags));
        assert_eq!((bytes(&wide).len(), bytes(&narrow).len(), bytes(&Nothing).len()), (12, 5, 0));

        let pairs = |rank| Box::from_iter((0..20_000).map(|at| (at as u8, (rank + at) as f64)));
        let mut receive = world.start_receive(pairs(9), other, 1).unwrap();
        world.send(&pairs(rank), other, 1).unwrap();
        assert_eq!(receive.wait().unwrap().packed_size(), 9 * 20_000);
        assert!(receive.into_buffer() == pairs(other));
    });
}

#[test]
fn whatever_bytes_a_peer_sends_make_valid_booleans() {
    for job in links() {
        job.run(|world| {
            let (rank, other) = (world.rank(), 1 - world.rank());
            for count in [1, 50_000] {
                let (raw, valid) = ([2_u8, 77, 0, 255].repeat(count), [1, 77, 0, 1].repeat(count));
                let (mut plain, mut flags) =
                    (vec![false; 4 * count], vec![Flags::default(); count]);
                swap(world, &raw, &mut plain);
                swap(world, &raw, &mut flags);
                assert!(bytes(&plain) == [1, 1, 0, 1].repeat(count) && bytes(&flags) == valid);

                let every_other = Datatype::element().strided(count, 1, 2).unwrap();
                let view = every_other.over(vec![Flags::default(); 2 * count], 1);
                let mut receive = world.start_receive(view, other, 0).unwrap();
                world.send(&raw, other, 0).unwrap();
                assert!(receive.wait().is_ok() && bytes(&receive.into_buffer()) == valid);

                flags.fill(Flags::default());
                if rank == 0 {
                    world.broadcast(&mut raw.clone(), 0).unwrap();
                } else {
                    world.broadcast(&mut flags, 0).unwrap();
                    assert!(bytes(&flags) == valid);
                }
            }
            // The peer's operand reaches the closure, and its result reaches the buffer.
            if rank == 0 {
                world.all_reduce_one(6_u8, &Reduction::commutative(|_, _| 6)).unwrap();
            } else {
                let both = Reduction::commutative(|a: bool, b| bytes(&[a, b]) == [1, 1]);
                assert_eq!(bytes(&world.all_reduce_one(true, &both).unwrap()), [1]);
            }
        });
    }
}

#[test]
fn booleans_from_files_windows_and_packed_bytes_are_valid() {
    for job in links() {
        job.run(|world| {
            let (raw, valid) = ([2_u8, 77, 0, 255].repeat(3000), [1, 77, 0, 1].repeat(3000));
            let blank = || vec![Flags::default(); 3000];
            let (mut unpacked, mut read, mut read_together) = (blank(), blank(), blank());
            swath::unpack(&mut &raw[..], &mut unpacked).unwrap();

            let path = format!(
                "{}/booleans-{}",
                env!("CARGO_TARGET_TMPDIR"),
                world.broadcast_one(std::process::id(), 0).unwrap()
            );
            let mut file = ParallelFile::create(world, &path).unwrap();
            file.write_all(&raw, 0).and_then(|_| file.sync()).unwrap();
            file.read(&mut read, 0)
                .and(file.read_all(&mut read_together, 0))
                .and(file.close())
                .unwrap();
            for flags in [unpacked, read, read_together] {
                assert!(bytes(&flags) == valid);
            }

            if world.rank() == 0 {
                let window = Window::<[u8; 4]>::allocate(world, 3000).unwrap();
                window.fence(|epoch| epoch.put(raw.as_chunks().0, 0, 0)).unwrap();
                window.fence(|_| Ok(())).and(window.free()).unwrap();
                std::fs::remove_file(path).unwrap();
            } else {
                let (window, mut got) = (Window::<Flags>::allocate(world, 0).unwrap(), blank());
                window.fence(|_| Ok(())).unwrap();
                window.fence(|epoch| epoch.get(&mut got, 0, 0)).and(window.free()).unwrap();
                assert!(bytes(&got) == valid);
            }
        });
    }
}

#[test]
fn booleans_and_complex_numbers_have_reductions() {
    swath::testing::run(3, |world| {
        let rank = world.rank();
        let flags = [true, rank == 1, false].repeat(7000);
        let reduce =
            |reduction| world.run(Collective::all_reduce(flags.clone(), &reduction)).unwrap();
        assert!(reduce(Reduction::all()) == [true, false, false].repeat(7000));
        assert!(reduce(Reduction::any()) == [true, true, false].repeat(7000));

        let own = Complex64::new(rank as f64, 1.0);
        assert_eq!(world.all_reduce_one(own, &Reduction::sum()), Ok(Complex64::new(3.0, 3.0)));
        let product = world.all_reduce_one([own; 2], &Reduction::product());
        assert_eq!(product, Ok([Complex64::new(-3.0, 1.0); 2]));
    });
}

#[test]
fn arrays_travel_in_logical_order_whatever_their_strides() {
    over_shm().run(|world| {
        let (rank, other) = (world.rank(), 1 - world.rank());
        let cube = |rank| {
            Array::from_shape_fn((6, 40, 50), |(x, y, z)| {
                (rank + 2 * (x + 6 * (y + 40 * z))) as u32
            })
        };
        let (own, theirs) = (cube(rank), cube(other));
        for part in
            [s![.., .., ..], s![1..;2, ..;-3, 7..8], s![..;-1, 3..3, ..], s![2..3, ..;-1, ..;-1]]
        {
            let (mut into, mut expected) = (cube(9), cube(9));
            swap(world, &own.slice(part), &mut into.slice_mut(part));
            expected.slice_mut(part).assign(&theirs.slice(part));
            assert!(into == expected, "{part:?}");
            let flat = world.all_gather_vec(&own.slice(part).t()).unwrap();
            assert!(flat.iter().eq(cube(0).slice(part).t().iter().chain(cube(1).slice(part).t())));
        }
        let (two, reversed) =
            (Datatype::element().strided(2, 1, 2).unwrap(), own.slice(s![..;-1, 0, 0]));
        assert_eq!(bytes(&two.over(reversed, 1)), bytes(&[own[[5, 0, 0]], own[[3, 0, 0]]]));

        let mut receive = world.start_receive(Array2::zeros((2, 3).f()), other, 1).unwrap();
        world.send(&ndarray::arr1(&[1, 2, 3]).broadcast((2, 3)).unwrap(), other, 1).unwrap();
        receive.wait().unwrap();
        let mut grid: Array2<i32> = receive.into_buffer();
        swath::scope(|scope| {
            let (ghosts, edge) = grid.multi_slice_mut((s![.., 0], s![.., 2]));
            scope.start_receive_into(world, ghosts, other, 2)?;
            scope.start_send_from(world, edge, other, 2).map(drop)
        })
        .unwrap();
        assert_eq!(grid, ndarray::arr2(&[[3, 2, 3], [3, 2, 3]]));
    });
}

#[test]
fn unpacking_too_few_bytes_changes_nothing() {
    let packed = bytes(&[1_u16, 2, 3]);
    let (mut rest, mut first, mut too_many) = (&packed[..], 0_u16, [9_u16; 3]);
    swath::unpack(&mut rest, &mut first).unwrap();
    let error = swath::unpack(&mut rest, &mut too_many).unwrap_err();
    assert_eq!((first, error.class(), too_many, rest.len()), (1, ErrorClass::Truncate, [9; 3], 4));
}
