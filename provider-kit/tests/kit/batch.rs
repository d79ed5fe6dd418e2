//! BatchListInstances, which the kit serves from ListInstances.

use poolwright_provider_kit::{Code, proto::*};

use crate::stub::{Running, pool};

/// The revision in each answer, which is the name of the stub's pool.
async fn batch(names: &[&str]) -> Result<Vec<Option<String>>, Error> {
    let server = Running::start(&[]).await;
    let pools = names.iter().filter_map(|name| pool(name)).collect();
    let request = BatchListInstancesRequest { pools, ..Default::default() };
    let answers = server.client().batch_list_instances(request).await?.into_inner().answers;
    Ok(answers.into_iter().map(|answer| Some(answer.page?.revision)).collect())
}

#[tokio::test]
async fn answers_keep_their_order_and_an_absent_pool_has_none() {
    let answers = batch(&["late", "absent", "web"]).await.unwrap();
    assert_eq!(answers, [Some("late".into()), None, Some("web".into())]);
}

#[tokio::test]
async fn a_slow_list_is_left_out_and_the_others_are_answered() {
    assert_eq!(batch(&["slow", "web"]).await.unwrap(), [None, Some("web".into())]);
}

#[tokio::test]
async fn answers_that_do_not_fit_in_the_message_are_left_out() {
    let answers = batch(&["large", "large", "large", "large", "web"]).await.unwrap();
    assert_eq!(answers[..4].iter().flatten().count(), 2);
    assert_eq!(answers[4].as_deref(), Some("web"));
}

#[tokio::test]
async fn a_bad_request_names_its_field() {
    assert_eq!(batch(&["web"; 250]).await.unwrap().iter().flatten().count(), 250);
    for (names, field) in [(&[][..], "pools"), (&["web"; 251], "pools"), (&["web", ""], "pools[1]")]
    {
        let error = batch(names).await.unwrap_err();
        assert_eq!((error.code, error.field.as_deref()), (Code::InvalidArgument, Some(field)));
    }
}
