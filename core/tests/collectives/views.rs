//! A view of a view selects from the inner view's elements.

use swath::testing::Ranks;
use swath::{Datatype, ErrorClass};

#[derive(Debug, Clone, Copy, Default, PartialEq, swath::Element)]
#[repr(C)]
struct Padded(u8, u32, u8);

/// A random layout within `length` elements, its count, and the indices that those copies select.
fn selection(length: usize, dice: &mut fastrand::Rng) -> (Datatype<Padded>, usize, Vec<usize>) {
    let count = dice.usize(1..=length.min(3));
    let extent = length / count;
    let mut indices = Vec::from_iter(0..extent);
    if dice.bool() {
        dice.shuffle(&mut indices);
    }
    indices.truncate(dice.usize(extent.div_ceil(2)..=extent));
    let one = Datatype::element().indexed(indices.iter().map(|&at| at..at + 1)).unwrap();
    let all = (0..count).flat_map(|copy| indices.iter().map(move |at| copy * extent + at));
    (one.resized(extent).unwrap(), count, all.collect())
}

#[test]
fn nested_views_send_and_receive_what_each_layout_selects_in_turn() {
    Ranks::new(1).run(|world| {
        let dice = &mut fastrand::Rng::with_seed(1);
        let data = Vec::from_iter((1..=40).map(|n| Padded(n, n.into(), !n)));
        for _ in 0..100 {
            let (inner, inner_count, first) = selection(data.len(), dice);
            let (middle, middle_count, second) = selection(first.len(), dice);
            let (outer, count, third) = selection(second.len(), dice);
            let indices = Vec::from_iter(third.iter().map(|&at| first[second[at]]));

            let view = outer.over(middle.over(inner.over(&data, inner_count), middle_count), count);
            let mut packed = vec![Padded::default(); indices.len()];
            world.send_receive((&view, 0, 0), (&mut packed, 0, 0)).unwrap();
            assert!(packed.iter().eq(indices.iter().map(|&at| &data[at])));

            let mut target = vec![Padded::default(); data.len()];
            let mut nested = middle.over(inner.over(&mut target, inner_count), middle_count);
            world
                .send_receive((&packed, 0, 0), (&mut outer.over(&mut nested, count), 0, 0))
                .unwrap();
            let expected = |at| if indices.contains(&at) { data[at] } else { Padded::default() };
            assert_eq!(target, Vec::from_iter((0..data.len()).map(expected)));
        }
    });
}

#[test]
fn a_view_cannot_reach_past_the_view_that_it_is_made_of() {
    Ranks::new(1).run(|world| {
        let (one, data) = (Datatype::<u8>::element(), [0_u8; 6]);
        for (inner_count, count) in [(3, 4), (7, 1)] {
            let error = world.send(&one.over(one.over(&data, inner_count), count), 0, 0);
            assert_eq!(error.map_err(|error| error.class()), Err(ErrorClass::Buffer));
        }
    });
}
