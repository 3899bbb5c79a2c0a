//! Categories. They never change, and none holds another.

use std::ffi::c_int;

use swath::Result;
use swath::raw::tool::{CONTROLS, Category, Variable};

use super::{Optional, give_index, nth, put, put_text};
use crate::boundary::{Array, Out, TextOut};

fn controls(category: Category) -> impl Iterator<Item = c_int> {
    (0..CONTROLS.len() as c_int).filter(move |_| category == Category::SETTINGS)
}

fn variables(category: Category) -> impl Iterator<Item = c_int> {
    (0..).zip(Variable::all()).filter(move |(_, it)| it.category == category).map(|it| it.0)
}

pub(crate) fn t_category_changed(update: Out<c_int>) -> Result<()> {
    update.give(0)
}

pub(crate) fn t_category_get_num(count: Out<c_int>) -> Result<()> {
    count.give(Category::ALL.len() as c_int)
}

pub(crate) fn t_category_get_index(name: &[u8], index: Out<c_int>) -> Result<()> {
    give_index(Category::ALL.iter().position(|it| it.name.as_bytes() == name), name, index)
}

pub(crate) fn t_category_get_info(
    index: c_int,
    name: Option<TextOut>,
    name_room: Optional<c_int>,
    description: Option<TextOut>,
    description_room: Optional<c_int>,
    control_count: Optional<c_int>,
    variable_count: Optional<c_int>,
    category_count: Optional<c_int>,
) -> Result<()> {
    let category = nth(Category::ALL, index)?;
    put_text(name, name_room, category.name);
    put_text(description, description_room, category.description);
    put(control_count, controls(category).count() as c_int);
    put(variable_count, variables(category).count() as c_int);
    put(category_count, 0);
    Ok(())
}

pub(crate) fn t_category_get_cvars(index: c_int, room: usize, indices: Array<c_int>) -> Result<()> {
    indices.write(controls(nth(Category::ALL, index)?).take(room))
}

pub(crate) fn t_category_get_pvars(index: c_int, room: usize, indices: Array<c_int>) -> Result<()> {
    indices.write(variables(nth(Category::ALL, index)?).take(room))
}

/// Lists a category's categories, or its events.
pub(crate) fn list_none(index: c_int, _: usize, _: Array<c_int>) -> Result<()> {
    nth(Category::ALL, index).map(drop)
}

pub(crate) fn t_category_get_num_events(index: c_int, count: Out<c_int>) -> Result<()> {
    nth(Category::ALL, index)?;
    count.give(0)
}
