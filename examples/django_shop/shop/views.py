"""The shop's views. An order and its job are stored in one transaction."""

from django import forms
from django.db import IntegrityError, transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_POST

from shop.models import Order, UsedCoupon
from shop.tasks import invoice


class OrderForm(forms.Form):
    """What a customer posts to place an order."""

    item = forms.CharField(max_length=100)
    coupon = forms.CharField(max_length=20, required=False)


@require_POST
def place_order(request):
    """Stores an order and enqueues its invoice, or does neither if the coupon has been used."""
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=422)
    try:
        with transaction.atomic():
            order = Order.objects.create(item=form.cleaned_data["item"])
            job = invoice.enqueue(order.pk)
            if code := form.cleaned_data["coupon"]:
                UsedCoupon.objects.create(code=code)
    except IntegrityError:  # The order is gone, and so is its job.
        return JsonResponse({"detail": "This coupon has been used."}, status=409)
    return JsonResponse({"order": order.pk, "job": job.id}, status=201)


def show_order(request, order_id):
    """Returns an order with the ids of its invoices."""
    order = get_object_or_404(Order, pk=order_id)
    return JsonResponse({"item": order.item, "invoices": [found.pk for found in order.invoice_set.all()]})


urlpatterns = [path("orders", place_order), path("orders/<int:order_id>", show_order)]
