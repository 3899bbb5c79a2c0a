//! What an error says once it has reached `main`.

use std::error::Error;

use swath::{Communicator, Datatype, RequestSet};

use crate::jobs::over_shm;

type Call = fn(&Communicator) -> Result<(), Box<dyn Error + Send + Sync>>;

#[test]
fn an_error_names_the_rank_the_host_and_the_call_in_any_box() {
    let calls: [(&str, Call); 6] = [
        ("send, communicator world: rank 2 is", |world| Ok(world.send(&0_u8, 2, 0)?)),
        ("start_receive, communicator world: ", |world| {
            Ok(world.start_receive(vec![0_u8], 2, 0).map(drop)?)
        }),
        ("gather_vec, communicator world: ", |world| Ok(world.gather_vec(&0_u8, 2).map(drop)?)),
        ("wait_all, communicator world: request 0", |world| {
            world.send(&[0_u8; 2], world.rank(), 0)?;
            Ok(swath::wait_all(&mut [world.start_receive(vec![0_u8], world.rank(), 0)?])?)
        }),
        ("Datatype::subarray: ", |_| {
            Ok(Datatype::<u8>::element().subarray([2, 2], [0..3, 0..1]).map(drop)?)
        }),
        ("RequestSet::insert: ", |world| {
            Ok(RequestSet::new().insert((), world.persistent_send(vec![0_u8], 0, 0)?.erase())?)
        }),
    ];
    over_shm().run(|world| {
        let place = format!("rank {} on {}: ", world.rank(), swath_launch::host_name());
        for (start, call) in calls {
            let error = call(world).unwrap_err();
            for text in [format!("{error}"), format!("{error:?}")] {
                assert!(text.starts_with(&format!("{place}{start}")), "{text}");
            }
        }
        let own = swath::Error::new(swath::ErrorClass::Other, "mine");
        assert_eq!(format!("{own:?}"), format!("{place}mine (Other)"));
    });
}
